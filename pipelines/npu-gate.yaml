# The same settings serve `npu-gate run --config`, Python, Kubeflow and Airflow.
# Paths start at this file's folder. An option on the command line overrides a setting here.

# Each of these must pass, or nothing is published.
target: [ethos-u55-128, ethos-u65-256]
# Shown in the table, and published if it passes, but it cannot fail the run.
optional_target: ethos-u85-256

max_sram: 256KiB
max_flash: 1MiB
max_latency: 10ms
max_cpu_operators: 0

# A float model needs calibration data, and an accuracy budget needs evaluation data.
# calibration: data/calibration.npz
# evaluation: data/evaluation.npz
# max_accuracy_drop: 1

# What may be worse than in the latest version at --baseline, which these need. Other figures may grow by 1%.
max_growth:
  sram: 2%
  flash: 4KiB
  dram: 2%
  cycles: 5%
# max_baseline_drop: 0.5
