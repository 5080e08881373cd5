# A linear model of how far diabetes progresses in a year. Does it find the severe cases?
#   pr-metrics evaluate configs/regression.yaml
name: diabetes
task: regression
datasets:
  patients: data/diabetes
columns: {label: progression, prediction: predicted}
slices: [age]
intervals: [100, 200]  # three classes: under 100, 100 to 200, 200 and over
relevance:
  points: [[150, 0], [250, 1]]  # a case matters from 150 on, and fully from 250
  event: 0.5
  tolerances: [25, 50]
