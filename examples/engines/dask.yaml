# A scheduler, a worker, and a Pod that uses them. It needs the Dask operator, and the chart's value engines.dask=true.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: dask
spec:
  resource:
    manifest:
      apiVersion: kubernetes.dask.org/v1
      kind: DaskJob
      spec:
        job:
          spec:
            restartPolicy: Never
            containers:
              - name: runner
                image: ghcr.io/dask/dask:latest
                command:
                  - python
                  - -c
                  - |
                    import socket
                    from distributed import Client
                    print(*Client(timeout=100).submit(lambda: (sum(range(10)), socket.gethostname())).result())
        cluster:
          spec:
            scheduler:
              spec:
                containers:
                  - name: scheduler
                    image: ghcr.io/dask/dask:latest
                    command: [dask, scheduler, --no-dashboard]
              service:
                selector: {dask.org/component: scheduler, taskaction.flyte.org/name: dask}
                ports: [{name: tcp-comm, port: 8786}]
            worker:
              replicas: 1
              spec:
                containers:
                  - name: worker
                    image: ghcr.io/dask/dask:latest
                    command: [dask, worker, --no-dashboard, --no-nanny, --nthreads=1]
