"""Labels that people gave in a review sheet."""

from pipeline.job.schema import Job


def read_corrections(job: Job) -> dict[str, dict[bytes, int]]:
    """By question, then by the hash of a state: the index of the label that a person gave."""
    if job.corrections:
        raise NotImplementedError
    return {}
