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
thresholds: [25, 30, 35, 40]
ranks: [1, 5, 10]
metrics: [precision, recall, f1, average_precision, reciprocal_rank, ndcg]
