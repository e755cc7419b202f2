"""The providers that a job can name."""

from pkgutil import resolve_name

from pipeline.errors import JobError, suggest
from pipeline.job.provider import ProviderSettings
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
    provider = _provider_for(job, job.provider, "provider")
    for question_name, question in provider.questions.items():
        tokens = question_tokens(question.asked())
        if not provider.fits(state_tokens=0, question_tokens=tokens, longest_question_tokens=tokens):
            raise JobError(
                f"`questions.{question_name}` takes about {tokens:,.0f} tokens, which leaves no room for a row in what "
                f"{name} reads. Shorten it."
            )
    if job.packing.layout != "none" and not provider.can_pack and not job.packing.is_auto:
        raise JobError(f"`packing` does not apply to the {name} provider, which batches rows by itself. Remove it.")
    if job.budget.caps and provider.usd_per_million_input_tokens is None:
        raise JobError(
            f"`budget` cannot be held: {name} publishes no price for {provider.model}. "
            "Set `provider.usd_per_million_input_tokens`."
        )
    return provider


def reused_providers(job: Job) -> list[Provider]:
    """Those that `provider.reuse` names. They are never opened: they only tell which stored answers are theirs."""
    return [_provider_for(job, ProviderSettings(**each.model_dump()), "provider.reuse") for each in job.provider.reuse]


def _provider_for(job: Job, settings: ProviderSettings, key: str) -> Provider:
    if settings.name not in PROVIDERS:
        raise JobError(f"`{key}` {settings.name!r} is unknown. {suggest(settings.name, PROVIDERS)}")
    provider: Provider = resolve_name(PROVIDERS[settings.name])(settings, job.distinct_questions, job.limits)
    return provider
