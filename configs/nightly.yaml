# The last seven days at two clinics, every night. The example's data ends on 2026-03-08:
#   pr-metrics run configs/nightly.yaml --as-of 2026-03-09
# On a log that grows every day:
#   pr-metrics schedule configs/nightly.yaml
name: nightly
task: binary
datasets:
  north: data/nightly/north  # partitioned by date=
  south:
    path: data/nightly/south
    truth: data/nightly/south_labels  # labels that arrive later, joined on id
columns: {id: id, label: label, score: score, time: date}
positive_label: malignant
decide_at: 0.5
slices: [size]
window: {days: 7, lag_days: 1}  # at 02:00, yesterday is the last whole day
schedule: {cron: "0 2 * * *", timezone: UTC}
gates:
  - {name: finds malignant tumours, metric: recall, min: 0.85}
