name: multiclass
task: multiclass
datasets: {data: data.parquet}
thresholds: [0.3, 0.6]
slices: [g]
columns: {label: name, scores: p_*}
gates:
- {metric: f1, average: macro, min: 0.2, evidence: to_pass}
output: .
