# Four shards of one lockbench run, as an Indexed Job. docs/guides/scaling-out.md explains it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lockbench-workload
data:
  workload.toml: |
    name = "flash-sale"

    [store]
    kind = "mysql"

    [keys]
    distribution = "hotspot"
    hot = 10

    [operation.checkout]
    kind = "debit"
    work = "2ms"

    [load]
    clients = 64

    [strategy.row-lock]
    [strategy.optimistic]
    [strategy.redis-lock]
---
apiVersion: v1
kind: Secret
metadata:
  name: lockbench-servers
stringData:
  LOCKBENCH_MYSQL: mysql://bench:secret@mysql.invalid:3306/bench
  LOCKBENCH_REDIS: redis://bench:secret@redis.invalid:6379
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lockbench
spec:
  completionMode: Indexed
  # These two, and the N of --shard auto/N, must be equal: all shards run at once.
  completions: 4
  parallelism: 4
  # A shard cannot join again. When one fails, the others are left to end and tidy up.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Time to finish a trial and remove its data.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: lockbench
          image: registry.invalid/lockbench:0.1.0
          args:
            - run
            - /workload/workload.toml
            - --shard=auto/4
            - --run-id=sale1
            - --gather
            - --json
            - --patience=5m
            - --threads=1
            - --yes
          envFrom:
            - secretRef:
                name: lockbench-servers
          # With no CPU limit, as throttling would show as latency.
          resources:
            requests:
              cpu: "1"
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: workload
              mountPath: /workload
              readOnly: true
      volumes:
        - name: workload
          configMap:
            name: lockbench-workload
