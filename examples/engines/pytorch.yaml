# A master and a worker. It needs Kubeflow's training operator, and the chart's value engines.pytorch=true.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: pytorch
spec:
  resource:
    manifest:
      apiVersion: kubeflow.org/v1
      kind: PyTorchJob
      spec:
        pytorchReplicaSpecs:
          Master: &replica
            replicas: 1
            restartPolicy: Never
            template:
              spec:
                containers:
                  - name: pytorch
                    image: pytorch/pytorch:latest
                    command:
                      - python
                      - -c
                      - |
                        import torch.distributed as group
                        group.init_process_group("gloo")
                        print("rank", group.get_rank(), flush=True)
                        group.barrier()
          Worker: *replica
