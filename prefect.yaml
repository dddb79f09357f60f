# The deployments. `recmodels up` registers them with its own flags and schedule. On your own server:
#
#   prefect worker start --pool recmodels --type process     (the first start creates the pool)
#   prefect deploy --all                                     (in the directory that contains recmodels.toml)

name: recmodels

# Without an absolute working directory, Prefect runs a flow in a temporary directory and then deletes its lake.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

definitions:
  pool: &pool
    name: recmodels
  config: &config
    config: recmodels.toml
  rerun: &rerun
    entrypoint: recmodels.flows.recommend.recommend
    description: Recompute one stage with the published settings, then update the downstream stages.
    tags: [rerun]
    work_pool: *pool

deployments:
  - name: nightly
    entrypoint: recmodels.flows.recommend.recommend
    work_pool: *pool
    parameters: { <<: *config, expect_new_data: true }
    concurrency_limit: 1  # further runs wait in a queue
    schedules:
      - { slug: nightly, cron: "0 2 * * *", timezone: UTC }

  - <<: *rerun
    name: rerun-ingest
    parameters: { <<: *config, like_last_run: true, rerun: [ingest] }
  - <<: *rerun
    name: rerun-split
    parameters: { <<: *config, like_last_run: true, rerun: [split] }
  - <<: *rerun
    name: rerun-edges
    parameters: { <<: *config, like_last_run: true, rerun: [edges] }
  - <<: *rerun
    name: rerun-line
    parameters: { <<: *config, like_last_run: true, rerun: [line] }
  - <<: *rerun
    name: rerun-svd
    parameters: { <<: *config, like_last_run: true, rerun: [svd] }
  - <<: *rerun
    name: rerun-substructures
    parameters: { <<: *config, like_last_run: true, rerun: [substructures] }
  - <<: *rerun
    name: rerun-train
    parameters: { <<: *config, like_last_run: true, rerun: [train] }
  - <<: *rerun
    name: rerun-evaluate
    parameters: { <<: *config, like_last_run: true, rerun: [evaluate] }
  - <<: *rerun
    name: rerun-recommend
    parameters: { <<: *config, like_last_run: true, rerun: [recommend] }
  - <<: *rerun
    name: rerun-publish
    parameters: { <<: *config, like_last_run: true, rerun: [publish] }

  - name: weekly
    entrypoint: recmodels.flows.tune.tune
    work_pool: *pool
    parameters: *config
    concurrency_limit: 1
    schedules:
      - { slug: weekly, cron: "0 16 * * 0", timezone: UTC }

  - name: papers
    entrypoint: recmodels.flows.reproduce.reproduce
    work_pool: *pool
    parameters: *config

  - &rollback
    name: rollback
    entrypoint: recmodels.flows.recommend.rollback
    work_pool: *pool
    parameters: *config
  # The UI sorts by name, ten to a page: this name precedes the reruns, which push `rollback` to the second.
  - <<: *rollback
    name: emergency-rollback

  - name: clean
    entrypoint: recmodels.flows.recommend.clean
    work_pool: *pool
    parameters: *config
    concurrency_limit: 1
    schedules:
      - { slug: daily, cron: "0 14 * * *", timezone: UTC }
