# Gives each remark every topic that it raises, on this machine. See docs/guides/tags.md.
input: ../data/feedback.csv
state: text
questions:
  topics:
    type: tags
    instructions: Which topics does the remark raise?
    criteria:
      price: Prices, costs or discounts
      delivery: Parcels, couriers or delivery times
      quality: How well a product is made
      support: Customer service staff
      website: The website or app
gold: {topics: gold_topics}
provider: local
output: ../out/tags.parquet
