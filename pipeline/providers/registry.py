"""The providers that a job can name."""

from pkgutil import resolve_name

from pipeline.errors import JobError, suggest
from pipeline.job.schema import Job
from pipeline.providers.base import Provider
from pipeline.providers.tokens import question_tokens

# By import path, so that a run loads only the one it uses.
PROVIDERS = {
    "typesafe": "pipeline.providers.hosted.typesafe:TypeSafe",
    "openrouter": "pipeline.providers.hosted.openrouter:OpenRouter",
    "bazaarlink": "pipeline.providers.hosted.bazaarlink:BazaarLink",
    "local": "pipeline.providers.local.provider:Local",
}


def build_provider(job: Job) -> Provider:
    """The job's provider, checked but not yet open."""
    name = job.provider.name
    if name not in PROVIDERS:
        raise JobError(f"`provider` {name!r} is unknown. {suggest(name, PROVIDERS)}")
    provider: Provider = resolve_name(PROVIDERS[name])(job.provider, job.distinct_questions, job.limits)
    tokens = [question_tokens(question.asked()) for question in provider.questions.values()]
    if not provider.fits(state_tokens=0, question_tokens=sum(tokens), longest_question_tokens=max(tokens)):
        raise JobError(
            f"`questions` take about {sum(tokens):,.0f} tokens, which leaves no room for a row in what {name} reads. "
            "Shorten them, or share them among several jobs."
        )
    if job.packing.layout != "none" and provider.batch_rows:
        raise JobError(f"`packing` does not apply to the {name} provider, which batches rows by itself. Remove it.")
    if job.budget.caps and provider.usd_per_million_input_tokens is None:
        raise JobError(
            f"`budget` cannot be held: {name} publishes no price. Set `provider.usd_per_million_input_tokens`."
        )
    return provider
