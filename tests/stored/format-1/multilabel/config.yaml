name: multilabel
task: multilabel
datasets: {data: data.parquet}
thresholds: [0.3, 0.6]
slices: [g]
columns: {label: sets, scores: p_*}
gates:
- {metric: f1, average: samples, threshold: 0.3, min: 0.2}
output: .
