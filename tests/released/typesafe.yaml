# The demo's job on TypeSafe. Set TYPESAFE_API_KEY first.
name: typesafe
input: ../data/tickets.csv
state: text
questions:
  urgent:
    type: boolean
    instructions: Is this message urgent?
    criteria: {true: The writer needs help right away., false: The matter can wait.}
  team:
    type: choice
    instructions: Which team should handle this?
    criteria:
      billing: Charges, invoices, prices and refunds
      shipping: Parcels, couriers and delivery
      technical: Bugs, errors and outages
      account: Logins, passwords and profiles
  frustration:
    type: score
    instructions: How frustrated is the customer?
    criteria: [Polite and calm, Mildly annoyed, Furious]
gold: {urgent: gold_urgent, team: gold_team, frustration: gold_frustration}
provider: typesafe
budget: {run_usd: 0.05}  # the run stops before it would spend more
output: ../out/typesafe.parquet
