# Labels 100 support messages on this machine. It needs no key; the first run downloads a 150 MB model.
# For a choice or a score the local model reads only the criteria. See docs/local-model.md.
name: demo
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
provider: local
output: ../out/demo.parquet
