# Two A3 Mega nodes, NCCL over TCPXO.
config:
  gcp:zone: us-central1-a
  fabricbench:ttl: 2h
  fabricbench:pools:
    mega:
      machineType: a3-megagpu-8g
      nodes: 2
  fabricbench:runs:
    - name: sweep
      kind: nccl
      pool: mega
      collectives: [all_gather, all_reduce]
      minBytes: 1M
      maxBytes: 8G
