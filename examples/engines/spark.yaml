# A driver and one executor. It needs the Spark operator, the chart's value engines.spark=true, and a
# service account `spark` that may create Pods.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: spark
spec:
  resource:
    manifest:
      apiVersion: sparkoperator.k8s.io/v1beta2
      kind: SparkApplication
      spec:
        type: Python
        mode: cluster
        sparkVersion: 4.3.0
        image: apache/spark:4.3.0
        mainApplicationFile: local:///opt/spark/examples/src/main/python/pi.py
        driver: {coreRequest: 100m, memory: 600m, serviceAccount: spark}
        executor: {coreRequest: 100m, memory: 600m, instances: 1}
