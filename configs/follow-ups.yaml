# Asks about refunds only where the team is billing. Set TYPESAFE_API_KEY first. See docs/guides/follow-ups.md.
input: ../data/tickets.csv
state: text
questions:
  team:
    type: choice
    instructions: Which team should handle this?
    criteria: [billing, shipping, technical, account]
  wants_refund:
    type: boolean
    instructions: Does the customer ask for a refund?
    when: {team: billing}
provider: typesafe
budget: {run_usd: 0.05}
output: ../out/follow-ups.parquet
