# NOT RUN: this is checked against Kubernetes' schema, but no cluster has run it.
# Triton replicas behind HAProxy, for clients at talkport:8001. See docs/deploying.md.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: talkport-triton
spec:
  # The autoscaler sets `replicas`. An update needs one spare GPU.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: talkport-triton }
  template:
    metadata:
      labels: { app: talkport-triton }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8002" }
    spec:
      # Above SETTLE_SECONDS, your longest speech and --exit-timeout-secs together.
      terminationGracePeriodSeconds: 360
      containers:
        - name: triton
          image: registry.example/talkport-triton:1 # yours, from docs/deploying.md
          command: [tritonserver, --model-repository=/models, --exit-timeout-secs=20]
          env:
            - { name: SETTLE_SECONDS, value: "40" } # cluster DNS may give an old answer for 30 s
            - { name: METRICS_ADDRESS, value: "127.0.0.1:8002" }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          startupProbe:
            httpGet: { path: /v2/models/talkport/ready, port: http }
            periodSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: { path: /v2/models/talkport/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 6
          # A model whose worker has died does not recover.
          livenessProbe:
            httpGet: { path: /v2/models/talkport/ready, port: http }
            periodSeconds: 10
            timeoutSeconds: 6
            failureThreshold: 6
          lifecycle:
            # After SIGTERM, Triton may refuse the rest of a live text. So that must wait until the
            # balancer has let go of this replica, and its speeches have ended.
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - |
                    sleep "$SETTLE_SECONDS"
                    while curl --silent --noproxy '*' "http://$METRICS_ADDRESS/metrics" |
                      grep -q '^talkport_open_requests{.*} [1-9]'; do sleep 1; done
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { nvidia.com/gpu: "1" }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: talkport-models, readOnly: true }
        - name: shared-memory # between Triton and its Python
          emptyDir: { medium: Memory, sizeLimit: 1Gi }
---
# Headless: its name resolves to each replica that is ready and not being stopped.
apiVersion: v1
kind: Service
metadata:
  name: talkport-triton
spec:
  clusterIP: None
  selector: { app: talkport-triton }
  ports:
    - { name: grpc, port: 8001, targetPort: grpc }
---
# It needs these two of Triton's metrics in the custom metrics API, as prometheus-adapter gives them.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: talkport-triton
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: talkport-triton }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: talkport_queued_requests }
        target: { type: AverageValue, averageValue: "1" }
    # By the queue alone, it would remove replicas that are busy but keep up.
    - type: Pods
      pods:
        metric: { name: talkport_rows_held }
        target: { type: AverageValue, averageValue: "24" } # three quarters of --max-batch 32
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{ type: Pods, value: 1, periodSeconds: 120 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: talkport-triton
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: talkport-triton }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: talkport-haproxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: talkport-haproxy }
  template:
    metadata:
      labels: { app: talkport-haproxy }
    spec:
      terminationGracePeriodSeconds: 360 # the image's stop signal lets open streams finish
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            # In full, since HAProxy uses no search domains.
            - { name: REPLICAS, value: "talkport-triton.$(NAMESPACE).svc.cluster.local" }
            - { name: LISTEN, value: ":8001" }
          ports:
            - { name: grpc, containerPort: 8001 }
          readinessProbe:
            tcpSocket: { port: grpc }
            initialDelaySeconds: 3 # in which it finds the replicas
          lifecycle:
            preStop:
              exec: { command: [sleep, "10"] } # until the Service sends it nothing new
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy, readOnly: true }
      volumes:
        - name: config
          configMap: { name: talkport-haproxy }
---
apiVersion: v1
kind: Service
metadata:
  name: talkport
spec:
  selector: { app: talkport-haproxy }
  ports:
    - { name: grpc, port: 8001, targetPort: grpc }
