# The demo's job on BazaarLink. Set BAZAARLINK_API_KEY first.
name: bazaarlink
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
# No price is known for BazaarLink, so costs are null. To get them, and to set a budget, give the price you pay:
# provider: {name: bazaarlink, usd_per_million_input_tokens: YOUR_PRICE}
provider: bazaarlink
output: ../out/bazaarlink.parquet
