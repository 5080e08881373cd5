name: binary
task: binary
datasets: {data: data.parquet}
thresholds: [0.3, 0.6]
slices: [g]
columns: {label: y, id: id, weight: w}
models:
  old: {score: s}
  new: {score: p_a}
baseline: old
metrics: [roc_auc]
gates:
- {metric: recall, each: g, max_drop: 0.1, evidence: to_fail}
- {metric: roc_auc, min: 0.3}
output: .
