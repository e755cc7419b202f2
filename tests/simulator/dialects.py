"""How each service spells its models, errors and replies."""

import json
from functools import lru_cache

import msgspec

encode = msgspec.json.encode

BLOCK_PAGE = (
    b"<!DOCTYPE html><html><head><title>Attention Required! | Cloudflare</title></head>"
    b"<body><h1>Sorry, you have been blocked</h1></body></html>"
)
HTML = {"content-type": "text/html"}


class Rejection(Exception):
    """An unbilled reply. Its arguments are the status, the headers and the body."""


def usage_error(message):
    return {"error_type": "api_usage_error", "message": message}


class TypeSafe:
    path = "/v1/systemone"
    yes_no = "noul"
    encodings = ("gzip", "zstd")
    fewest_levels = 1
    needs_instructions = False

    def __init__(self):
        self.models = dict.fromkeys(("jev-1.14.0", "jev-latest", "jev-preview"), "jev-1.14.0")
        self.models["jev-1.13.0"] = "jev-1.13.0"

    def error(self, status, detail, headers=None):
        return Rejection(status, headers or {}, {"detail": detail})

    def bad_key(self, missing):
        message = "Must supply an API key!" if missing else "Cannot authenticate with the server."
        return self.error(403 if missing else 401, {"error_type": "authentication_error", "message": message})

    def bad_schema(self, where, message, given=None):
        return self.error(422, [{"type": "value_error", "loc": ["body", *where], "msg": message, "input": given}])

    def bad_model(self, model):
        return self.error(400, usage_error(f"Unknown model: {model}"))

    def blocked(self):
        return Rejection(403, HTML, BLOCK_PAGE)

    def fits(self, state_tokens, longest_question, total, headers):
        if headers.get("typesafe-danger-zone-long-context") == "true":
            return total <= 262_144
        return total <= 64_000 and state_tokens + longest_question <= 32_000

    def too_long(self):
        return self.error(400, {"error_type": "max_tokens_exceeded"})

    def spell(self, question, answer):
        if question.kind == "boolean":
            return {"type": "noul", "noul": answer["probability"]}
        if question.kind == "score":
            return {"type": "score", **answer, "legend": {str(i): text for i, text in enumerate(question.criteria)}}
        return {"type": "choice", **answer}

    def reply(self, number, model, answers, input_tokens, output_tokens, cost_usd):
        """The headers and body of a success."""
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        return {"x-typesafe-request-id": f"req_{number:032x}"}, {"model": model, "answers": answers, "usage": usage}


class OpenRouter(TypeSafe):
    path = "/api/alpha/decisions"
    encodings = ()

    def __init__(self):
        self.models = dict.fromkeys(("typesafe/jev-1.14", "~typesafe/jev-latest"), "typesafe/jev-1.14-20261014")
        self.models["typesafe/jev-1.13"] = "typesafe/jev-1.13-20260917"
        self.models["example/decider"] = "example/decider"  # stands for its other decision models

    def own_error(self, status, message, headers=None):
        return Rejection(status, headers or {}, {"error": {"message": message, "code": status}})

    def error(self, status, detail, headers=None):
        return self.own_error(status, f"HTTP {status}: {encode({'detail': detail}).decode()}", headers)

    def bad_key(self, missing):
        return self.own_error(401, "Missing Authentication header" if missing else "User not found.")

    def bad_schema(self, where, message, given=None):
        return self.own_error(400, json.dumps([{"code": "invalid_type", "path": where, "message": message}], indent=2))

    def bad_model(self, model):
        return self.own_error(400, f"{model} is not a valid model ID")

    def blocked(self):
        # Nobody has recorded this one. It is relayed the way other upstream errors are.
        return self.own_error(403, f"HTTP 403: {BLOCK_PAGE.decode()}")

    def fits(self, state_tokens, longest_question, total, headers):
        return total <= 262_144

    def spell(self, question, answer):
        return _whole_numbers(super().spell(question, answer))

    def reply(self, number, model, answers, input_tokens, output_tokens, cost_usd):
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost": cost_usd}
        return {}, {
            "model": model,
            "answers": answers,
            "usage": usage,
            "id": f"gen-dec-{number}",
            "provider": "TypeSafe",
        }


class BazaarLink(TypeSafe):
    path = "/v1/evaluations"
    yes_no = "boolean"
    encodings = ()
    fewest_levels = 2
    needs_instructions = True

    def __init__(self):
        self.models = dict.fromkeys(("typesafe-ai/jev", None), "typesafe-ai/jev")

    def error(self, status, detail, headers=None, code=None):
        message = detail.get("message", detail["error_type"]) if isinstance(detail, dict) else detail
        code = code or ("rate_limit_exceeded" if status == 429 else status)
        kind = "invalid_request_error" if status < 500 else "server_error"
        return Rejection(status, headers or {}, {"error": {"message": message, "type": kind, "code": code}})

    def bad_key(self, missing):
        return self.error(401, "Missing API key." if missing else "Invalid API key.")

    def bad_schema(self, where, message, given=None):
        return self.error(400, f"{'.'.join(where)}: {message}")

    def bad_model(self, model):
        return self.error(400, f"Model {model} is not available.", code="model_not_available")

    def fits(self, state_tokens, longest_question, total, headers):
        return total <= 32_000

    def too_long(self):
        return self.error(400, "State and questions exceed 32,000 tokens.", code="context_length_exceeded")

    def spell(self, question, answer):
        fields = {name: value for name, value in answer.items() if name != "confidence"}
        return _whole_numbers({"type": question.kind, **fields})

    def reply(self, number, model, answers, input_tokens, output_tokens, cost_usd):
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        return {}, {
            "id": f"eval-{number}",
            "object": "evaluation",
            "model": model,
            "answers": answers,
            "usage": usage | {"total_tokens": input_tokens + output_tokens},
            "rounding": {"probabilityDecimals": 2, "scoreDecimals": 2},
            "warnings": [],
        }


def _whole_numbers(value):
    """The gateways write 1.0 as 1."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


@lru_cache(maxsize=65536)
def encoded_answer(dialect, question, variant, bare):
    answer = dialect.spell(question, question.answer(variant))
    if bare:
        answer = {
            name: value for name, value in answer.items() if name not in ("confidence", "probabilities", "legend")
        }
    return msgspec.Raw(encode(answer))


DIALECTS = {"typesafe": TypeSafe(), "openrouter": OpenRouter(), "bazaarlink": BazaarLink()}
OPENROUTER = DIALECTS["openrouter"]
ROUTES = {dialect.path: dialect for dialect in DIALECTS.values()} | {"/api/v1/systemone": OPENROUTER}
