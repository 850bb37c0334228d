# A Ray cluster that lives for one job. It needs KubeRay, and the chart's value engines.ray=true.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: ray
spec:
  resource:
    manifest:
      apiVersion: ray.io/v1
      kind: RayJob
      spec:
        entrypoint: >-
          python -c "import ray; print('the sum is', ray.get(ray.remote(lambda: sum(range(10))).remote()))"
        # Without this the operator deletes the RayJob 30 s after its end, and the log goes with it.
        shutdownAfterJobFinishes: true
        rayClusterSpec:
          headGroupSpec:
            rayStartParams: {num-cpus: "1", object-store-memory: "80000000"}
            template:
              spec:
                containers:
                  - name: ray-head
                    image: rayproject/ray:2.55.0
