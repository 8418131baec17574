- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      checksum/config: 3f1c9a0be5d24c7781a6f0d3b9e8c2a45d6e7f8091a2b3c4d5e6f708192a3b4c
      kubectl.kubernetes.io/restartedAt: "2026-03-02T09:14:07Z"
      prometheus.io/port: "9090"
      prometheus.io/scrape: "true"
    creationTimestamp: "2026-03-02T09:14:08Z"
    generateName: shop-7c9d5b6f48-
    generation: 1
    labels:
      app.kubernetes.io/instance: shop-SERIAL
      app.kubernetes.io/name: shop
      app.kubernetes.io/version: 4.2.0
      pod-template-hash: 7c9d5b6f48
    name: shop-7c9d5b6f48-SERIAL
    namespace: team-SERIAL
    ownerReferences:
    - apiVersion: apps/v1
      blockOwnerDeletion: true
      controller: true
      kind: ReplicaSet
      name: shop-7c9d5b6f48
      uid: 0b1f6f0e-53c1-4b7a-9d55-2f1e8a7c6d40
    resourceVersion: "48211937"
    uid: 9e7d2c41-8a3b-4f60-b1c2-7d5e4f3a2b19
  spec:
    containers:
    - args:
      - --listen=:8080
      - --metrics=:9090
      env:
      - name: POD_IP
        valueFrom:
          fieldRef:
            apiVersion: v1
            fieldPath: status.podIP
      - name: DATABASE_PASSWORD
        valueFrom:
          secretKeyRef:
            key: password
            name: shop-db
      - name: LOG_LEVEL
        value: info
      image: registry.example/shop:4.2.0
      imagePullPolicy: IfNotPresent
      livenessProbe:
        failureThreshold: 3
        httpGet:
          path: /healthz
          port: http
          scheme: HTTP
        periodSeconds: 10
        successThreshold: 1
        timeoutSeconds: 1
      name: app
      ports:
      - containerPort: 8080
        name: http
        protocol: TCP
      - containerPort: 9090
        name: metrics
        protocol: TCP
      readinessProbe:
        failureThreshold: 3
        httpGet:
          path: /healthz
          port: http
          scheme: HTTP
        periodSeconds: 10
        successThreshold: 1
        timeoutSeconds: 1
      resources:
        limits:
          memory: 512Mi
        requests:
          cpu: 250m
          memory: 256Mi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
        readOnlyRootFilesystem: true
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      volumeMounts:
      - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
        name: kube-api-access-x7k2p
        readOnly: true
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: node-17
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext:
      runAsNonRoot: true
    serviceAccount: shop
    serviceAccountName: shop
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
    volumes:
    - name: kube-api-access-x7k2p
      projected:
        defaultMode: 420
        sources:
        - serviceAccountToken:
            expirationSeconds: 3607
            path: token
        - configMap:
            items:
            - key: ca.crt
              path: ca.crt
            name: kube-root-ca.crt
        - downwardAPI:
            items:
            - fieldRef:
                apiVersion: v1
                fieldPath: metadata.namespace
              path: namespace
  status:
    conditions:
    - lastProbeTime: null
      lastTransitionTime: "2026-03-02T09:14:19Z"
      observedGeneration: 1
      status: "True"
      type: PodReadyToStartContainers
    - lastProbeTime: null
      lastTransitionTime: "2026-03-02T09:14:19Z"
      observedGeneration: 1
      status: "True"
      type: Initialized
    - lastProbeTime: null
      lastTransitionTime: "2026-03-02T09:14:19Z"
      observedGeneration: 1
      status: "True"
      type: Ready
    - lastProbeTime: null
      lastTransitionTime: "2026-03-02T09:14:19Z"
      observedGeneration: 1
      status: "True"
      type: ContainersReady
    - lastProbeTime: null
      lastTransitionTime: "2026-03-02T09:14:19Z"
      observedGeneration: 1
      status: "True"
      type: PodScheduled
    containerStatuses:
    - allocatedResources:
        cpu: 250m
        memory: 256Mi
      containerID: containerd://5d41402abc4b2a76b9719d911017c5925d41402abc4b2a76b9719d911017c592
      image: registry.example/shop:4.2.0
      imageID: registry.example/shop@sha256:7d793037a0760186574b0282f2f435e77d793037a0760186574b0282f2f435e7
      lastState: {}
      name: app
      ready: true
      restartCount: 0
      started: true
      state:
        running:
          startedAt: "2026-03-02T09:14:10Z"
      volumeMounts:
      - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
        name: kube-api-access-x7k2p
        readOnly: true
        recursiveReadOnly: Disabled
    hostIP: 192.0.2.17
    hostIPs:
    - ip: 192.0.2.17
    phase: Running
    podIP: 198.51.100.23
    podIPs:
    - ip: 198.51.100.23
    qosClass: Burstable
    startTime: "2026-03-02T09:14:08Z"
