# Four A3 Ultra nodes, pairwise health check over RDMA.
config:
  gcp:zone: us-central1-b
  fabricbench:ttl: 2h
  fabricbench:pools:
    ultra:
      machineType: a3-ultragpu-8g
      nodes: 4
      capacity: spot
  fabricbench:runs:
    - name: health
      kind: health
      pool: ultra
