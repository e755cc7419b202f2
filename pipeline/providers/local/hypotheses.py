"""Questions as statements that an entailment model can weigh."""

import re

import msgspec
from pydantic import JsonValue

# Without a parser, only a known noun shows where the subject ends: "Is this review fake?", "Is this fake news?"
_NOUN = (
    "text|message|email|ticket|review|comment|post|tweet|article|document|sentence|passage|line|note|report|request|"
    "question|answer|reply|response|conversation|transcript|call|description|content|tone|sentiment|issue|problem|"
    "product|item|order|company|customer|user|author|writer|sender|speaker|caller|reviewer|person|agent|patient"
)
_YES_NO_QUESTION = re.compile(
    r"(?:^|(?<=[.?!:] ))(?P<verb>is|are|was|were|does|do|did|has|have|can|could|will|would|should) "
    rf"(?P<subject>(?:the|this|that|these) (?:{_NOUN})s?|(?:this|these|it|they|he|she|there)(?! (?:{_NOUN})\b)) "
    r"(?!(?:service|support|number|of|or|and)\b)(?P<rest>[^?\n]+)\?",
    re.IGNORECASE | re.MULTILINE,
)
_ABOUT = re.compile(
    rf"(?:it|this|(?:the|this) (?:{_NOUN})) "
    r"(?:is (?:about|related to|regarding)|does (?:mention|concern|discuss|involve|relate to|talk about)) "
    r"(?P<topic>[^.?\n]+)\.?",
    re.IGNORECASE,
)
_ALTERNATIVES = re.compile(r",? or |, ")
_ARTICLE = re.compile(r"(?:an?|the) ", re.IGNORECASE)
_CLAUSE = re.compile(r"\b(?:not|no|but|except|than|that|which|who|whether|such as|like)\b|[(:;]", re.IGNORECASE)

# Words that answer a question and say nothing without it.
_BARE_WORD = (
    r"\d+|[a-z]|p\d|zero|one|two|three|four|five|six|seven|eight|nine|ten|level|option|"
    r"yes|no|true|false|maybe|perhaps|possibly|probably|definitely|partly|partial|partially|mostly|fully|both|neither|"
    r"unclear|unsure|sure|uncertain|unknown|undecided|can'?t|cannot|don'?t|tell|know|applicable|na|none|other|"
    r"low|lowest|medium|mid|moderate|moderately|high|highest|not|at|all|very|somewhat|slightly|extremely|little|lot|"
    r"strongly|agree|disagree|nor|never|rarely|sometimes|often|always|likely|unlikely"
)
_BARE = re.compile(_BARE_WORD, re.IGNORECASE)
_CATCH_ALL = re.compile(
    r"(?:others?|misc|miscellaneous|none|neither|unknown|unclear|unrelated|irrelevant|uncategori[sz]ed|n/?a|"
    r"not applicable|off[ -]topic|out of scope|other (?:topic|issue|reason|question|request)s?)\W*$|"
    r"(?:anything|everything|something) else|(?:none|neither) of (?:the|these)",
    re.IGNORECASE,
)


def readable(value: JsonValue) -> str:
    """JSON as plain text: a line for each field, commas between items, and nothing for null."""
    if isinstance(value, dict):
        return "\n".join(f"{words(key)}: {text}" for key, item in value.items() if (text := readable(item)))
    if isinstance(value, list):
        separator = "\n" if any(isinstance(item, dict | list) for item in value) else ", "
        return separator.join(filter(None, map(readable, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).strip()


def state_text(state: bytes) -> str:
    return readable(msgspec.json.decode(state))


def words(name: str) -> str:
    return name.replace("_", " ").strip()


def statement(text: str) -> str:
    """Turns "Is this spam?" into "This is spam." Any other wording stays as it is."""
    return _YES_NO_QUESTION.sub(lambda q: f"{q['subject'].capitalize()} {q['verb'].lower()} {q['rest']}.", text)


def topic_of(statement: str) -> str | None:
    """The "cats" of "This is about cats." None for a statement of another form."""
    match = _ABOUT.fullmatch(statement)
    return match["topic"] if match else None


def alternatives(topic: str) -> list[str]:
    """Splits "a cat, dog or horse" into "a cat", "a dog" and "a horse". Any other topic stays whole."""
    if " or " not in topic or _CLAUSE.search(topic):
        return [topic]
    parts = _ALTERNATIVES.split(topic)
    if not (article := _ARTICLE.match(topic)):
        return parts
    return [part if _ARTICLE.match(part) else article[0] + part for part in parts]


def about(topic: str) -> str:
    """The wording that the models were trained on."""
    return f"This text is about {topic.rstrip('.')}."


def option_topic(name: str, description: JsonValue) -> str:
    """What an option or a tag stands for. A name such as `A` adds nothing to a description."""
    meaning = _in_sentence(readable(description))
    if not meaning:
        return words(name)
    return meaning if is_bare(name) else f"{words(name)}: {meaning}"


def option_statement(name: str, description: JsonValue) -> str:
    if is_bare(name) and readable(description).endswith("."):
        return readable(description)
    return about(option_topic(name, description))


def level_statement(text: str) -> str:
    return text if text.endswith(".") else f"This text is {_in_sentence(text)}."


def is_bare(text: str) -> bool:
    """Whether it is a number, or a word such as `yes` or `high`."""
    return all(map(_BARE.fullmatch, re.findall(r"[\w']+", words(text))))


def is_catch_all(name: str, description: JsonValue) -> bool:
    """Whether an option stands for whatever the others do not, as `other` does."""
    if words(name).lower() == "no" and not description:
        return True
    return any(_CATCH_ALL.match(text) for text in (words(name), readable(description)))


def _in_sentence(text: str) -> str:
    """Without its first capital, unless that begins an abbreviation."""
    return text[:1].lower() + text[1:] if text[1:2].islower() else text
