# Grades an assistant's replies. Set TYPESAFE_API_KEY first. See docs/guides/judge.md.
input: ../data/replies.csv
state: [question, reply]
questions:
  correct:
    type: boolean
    instructions: Is everything that `reply` states true?
  helpfulness:
    type: score
    instructions: How well does `reply` answer `question`?
    criteria: [Useless, Barely helps, Partly answers it, Answers it, Answers it and explains]
    review_below: 0.6
gold:
  correct: gold_correct
  helpfulness: {column: gold_helpfulness, scale: [1, 5]}
provider: typesafe
budget: {run_usd: 0.05}
output: ../out/judge.parquet
