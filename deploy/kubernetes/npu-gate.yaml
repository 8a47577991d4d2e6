target: ethos-u55-128
max_sram: 256KiB
publish: s3://models/releases
