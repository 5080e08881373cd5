# Ten classes of handwritten digits, with a column of scores for each.
#   pr-metrics evaluate configs/digits.yaml
name: digits
task: multiclass
datasets:
  digits: data/digits
columns: {label: label, scores: prob_*}
thresholds: {start: 0, stop: 1, step: 0.05}
slices: [ink]
metrics: [precision, recall, f1, accuracy, average_precision]
gates:
  - {name: no digit is left behind, metric: recall, class: "*", min: 0.9}
