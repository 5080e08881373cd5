# The nightly example on a Prefect work pool, in place of `pr-metrics schedule`:
#
#   prefect work-pool create pr-metrics --type process
#   prefect deploy --all
#   prefect worker start --pool pr-metrics
#
# A worker needs pr-metrics installed, and the config in the folder that `pull` gives it.
# The schedule here is the one that counts: a work pool does not read the config's.
name: pr-metrics

# On other machines, use prefect.deployments.steps.git_clone or an image that holds the config.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

deployments:
  - name: nightly
    entrypoint: pr_metrics.flows.definitions.evaluate_flow
    parameters:
      config: configs/nightly.yaml
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: pr-metrics
