# Labels a folder that grows by a partition a day: history under a daily budget, then only what is new.
# Set TYPESAFE_API_KEY, and LAKE to the absolute path or s3:// URI that holds tickets/. See docs/guides/lake.md.
name: lake
input: ${LAKE}/tickets/
state: text
questions:
  urgent:
    type: boolean
    instructions: Is this message urgent?
provider: typesafe
packing: auto
budget: {day_usd: 5}
on_drift: stop
output:
  path: ${LAKE}/labeled/
  publish: each  # the newest day first, and each as soon as it is whole
