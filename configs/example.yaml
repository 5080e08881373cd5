# Two models that tell malignant tumours from benign ones. make_examples.py wrote their scores.
#   pr-metrics run configs/example.yaml
name: tumours
task: binary
datasets:
  biopsies: data/tumours  # partitioned by size=
columns: {id: id, label: label}
positive_label: malignant
models:
  production: {score: production}
  candidate: {score: candidate}
baseline: production
decide_at: 0.5
slices: [size, texture, [size, texture]]
metrics: [precision, recall, f1, average_precision, roc_auc]
