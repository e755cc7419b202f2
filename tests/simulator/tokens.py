"""Input tokens by the published formula, with a vocabulary-free count of text."""

from string import ascii_letters, digits, punctuation

REQUEST_OVERHEAD = 259

_FIRST_BYTES = bytes(range(0xC0, 0x100))  # of the characters beyond ASCII
_SINGLES = digits.encode() + _FIRST_BYTES
_WORDS, _MARKS = (
    bytes(ord("x" if chr(byte) in kept else " ") for byte in range(256)) for kept in (ascii_letters, punctuation)
)


def text_tokens(text):
    """A token is up to nine letters, a run of punctuation, a digit, or one character beyond ASCII."""
    text = b" " + text.encode()
    runs = text.translate(_WORDS).replace(b"xxxxxxxxx", b"x ") + text.translate(_MARKS)
    return runs.count(b" x") + len(text) - len(text.translate(None, _SINGLES))


def value_tokens(value):
    """Tokens of a state, instruction or description."""
    if isinstance(value, str):
        return text_tokens(value)
    if isinstance(value, dict):
        return sum(value_tokens(key) + 3 + nested_tokens(item) for key, item in value.items()) + max(len(value) - 1, 0)
    if isinstance(value, list):
        return sum(map(nested_tokens, value)) + max(len(value) - 1, 0)
    return 0 if value is None else value_tokens(str(value))


def nested_tokens(value):
    """Tokens of a value inside an object or array, where its quotes or brackets count."""
    return value_tokens(value) + (2 if isinstance(value, str | dict | list) else 0)


def question_tokens(kind, instructions, criteria):
    tokens = 7 + value_tokens(instructions)
    if kind == "choice":
        tokens += 4 + sum(5 + value_tokens(name) for name in criteria)
    texts = criteria.values() if isinstance(criteria, dict) else criteria or ()
    described = [5 + value_tokens(text) for text in texts if text is not None]
    return tokens + (6 + sum(described) if described else 0)
