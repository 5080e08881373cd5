# Nearest-neighbour search: an image of a digit should find the other images of that digit.
#   pr-metrics evaluate configs/search.yaml
name: digit-search
task: retrieval
datasets:
  digits:
    path: data/search/results
    truth: data/search/judgments
columns: {query: query, item: item, score: distance, label: grade}
rule: "<="  # nearer is better
thresholds: {start: 20, stop: 50, step: 2}
ranks: [1, 5, 10, 20, 30, 40, 50, 60]
metrics: [average_precision, r_precision, reciprocal_rank, ndcg, hit_rate]
gates:
  - {name: a good first page, metric: precision, k: 10, min: 0.8, evidence: to_pass}
  - {metric: average_precision, min: 0.5}
