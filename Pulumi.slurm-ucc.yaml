# ucc_perftest on an existing Slurm cluster. Add slurm.ssh unless this machine is a login node.
config:
  fabricbench:slurm:
    waitLimit: 2m
    timeLimit: 30m
  fabricbench:runs:
    - name: allreduce
      kind: ucc
      nodes: 2
      gpusPerNode: 1
      collective: allreduce
      memory: cuda
      datatype: bfloat16
      op: sum
      minBytes: 2K
      maxBytes: 64M
      timeout: 20m
      env:
        UCC_TLS: cuda,ucp
        OMPI_MCA_coll: ^hcoll
        OMPI_MCA_coll_ucc_enable: "0"
