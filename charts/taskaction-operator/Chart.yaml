apiVersion: v2
name: taskaction-operator
description: Runs TaskActions to an end, failing at once on a refusal and outlasting a passing fault
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [batch, flyte, operator]
annotations:
  artifacthub.io/license: Apache-2.0
