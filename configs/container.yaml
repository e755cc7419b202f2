# For a container without a disk: rows in S3, answers and spend in PostgreSQL. See docs/guides/container.md.
# Set TYPESAFE_API_KEY, BUCKET, the AWS credentials, and JEV_PIPELINE_STORE to a postgresql:// URL.
name: container
input: s3://${BUCKET}/tickets/
state: text
questions:
  urgent:
    type: boolean
    instructions: Is this message urgent?
provider: typesafe
store: ${JEV_PIPELINE_STORE}  # so that a pod without it fails, and does not start an empty store
budget: {day_usd: 2, month_usd: 20}
limits: {max_minutes: 120}
cost_tags: {team: support}
output: s3://${BUCKET}/labeled/
