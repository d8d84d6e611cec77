---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cycloudnetworkdataplanes.trafficcontrol.network.loadbalancing.cycloud.jp
spec:
  group: trafficcontrol.network.loadbalancing.cycloud.jp
  names:
    categories:
    - tenbin
    kind: CycloudNetworkDataplane
    plural: cycloudnetworkdataplanes
    shortNames:
    - dataplane
    singular: cycloudnetworkdataplane
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.endpoint
      name: Endpoint
      type: string
    - jsonPath: .status.conditions[?(@.type=='Reachable')].status
      name: Reachable
      type: string
    - jsonPath: .status.tenbin.summary
      name: Labels
      type: string
    - jsonPath: .status.tenbin.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for DataplaneSpec via `CustomResource`
        properties:
          spec:
            description: One chassis.
            properties:
              endpoint:
                description: The URL of the chassis's API.
                pattern: ^https://
                type: string
            required:
            - endpoint
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              tenbin:
                default:
                  features: []
                  labels: []
                  summary: ""
                  version: ""
                description: What the chassis said when it was last reached.
                properties:
                  features:
                    default: []
                    description: What it can do that not every release can.
                    items:
                      type: string
                    type: array
                  labels:
                    default: []
                    items:
                      properties:
                        backendRanges:
                          items:
                            type: string
                          nullable: true
                          type: array
                        name:
                          default: ""
                          type: string
                        natAddresses:
                          default: []
                          items:
                            type: string
                          type: array
                        preference:
                          default: 0
                          format: int64
                          type: integer
                        state:
                          default: ""
                          type: string
                        vipRanges:
                          default: []
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  summary:
                    default: ""
                    type: string
                  version:
                    default: ""
                    type: string
                type: object
            type: object
        required:
        - spec
        title: Dataplane
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cycloudnetworkdataplanetargets.trafficcontrol.network.loadbalancing.cycloud.jp
spec:
  group: trafficcontrol.network.loadbalancing.cycloud.jp
  names:
    categories:
    - tenbin
    kind: CycloudNetworkDataplaneTarget
    plural: cycloudnetworkdataplanetargets
    shortNames:
    - dataplanetarget
    singular: cycloudnetworkdataplanetarget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetLabel
      name: Label
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Consistent')].status
      name: Consistent
      type: string
    - jsonPath: .status.tenbin.summary
      name: Chassis
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for TargetSpec via `CustomResource`
        properties:
          spec:
            description: A label, as a place for instances.
            properties:
              targetLabel:
                description: The name of a label in the chassis's files.
                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$
                type: string
            required:
            - targetLabel
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              targetRefs:
                default: []
                description: The chassis that hold the label.
                items:
                  properties:
                    kind:
                      default: ""
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              tenbin:
                default:
                  released: []
                  summary: ""
                properties:
                  released:
                    default: []
                    description: >-
                      The VIPs that were released most recently, the earliest first. They are given
                      out last.
                    items:
                      type: string
                    type: array
                  summary:
                    default: ""
                    type: string
                type: object
            type: object
        required:
        - spec
        title: Target
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    gateway.networking.k8s.io/policy: Direct
  name: >-
    clustercycloudnetworkdataplanetrafficpolicies.trafficcontrol.network.loadbalancing.cycloud.jp
spec:
  group: trafficcontrol.network.loadbalancing.cycloud.jp
  names:
    categories:
    - tenbin
    kind: ClusterCycloudNetworkDataplaneTrafficPolicy
    plural: clustercycloudnetworkdataplanetrafficpolicies
    shortNames:
    - trafficpolicy
    singular: clustercycloudnetworkdataplanetrafficpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRefs[0].name
      name: Class
      type: string
    - jsonPath: .status.ancestors[0].conditions[0].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for TrafficPolicySpec via `CustomResource`
        properties:
          spec:
            description: Gives GatewayClasses their Targets.
            properties:
              targetRefs:
                items:
                  properties:
                    group:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                  required:
                  - group
                  - kind
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
              trafficConfig:
                properties:
                  dataplaneTargetRefs:
                    items:
                      properties:
                        kind:
                          default: ""
                          type: string
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                required:
                - dataplaneTargetRefs
                type: object
            required:
            - targetRefs
            - trafficConfig
            type: object
          status:
            nullable: true
            properties:
              ancestors:
                default: []
                items:
                  properties:
                    ancestorRef:
                      default: {}
                      description: |-
                        Every kind of reference that Gateway API has. Absent fields stay absent, since other
                        controllers' entries in a status must be written back as they were.
                      properties:
                        group:
                          nullable: true
                          type: string
                        kind:
                          nullable: true
                          type: string
                        name:
                          nullable: true
                          type: string
                        namespace:
                          nullable: true
                          type: string
                        port:
                          format: int64
                          nullable: true
                          type: integer
                        sectionName:
                          nullable: true
                          type: string
                        weight:
                          format: int64
                          nullable: true
                          type: integer
                      type: object
                    conditions:
                      default: []
                      items:
                        properties:
                          lastTransitionTime:
                            default: ""
                            type: string
                          message:
                            default: ""
                            type: string
                          observedGeneration:
                            format: int64
                            nullable: true
                            type: integer
                          reason:
                            default: ""
                            type: string
                          status:
                            default: ""
                            type: string
                          type:
                            default: ""
                            type: string
                        type: object
                      type: array
                    controllerName:
                      default: ""
                      type: string
                  type: object
                type: array
              tenbin:
                default:
                  lastGood: ""
                  targetRefs: []
                description: >-
                  What is in force. It is recorded here before it is used, so a mistake in the
                  spec can't lose it.
                properties:
                  lastGood:
                    default: ""
                    description: The last valid `default` and `override` of a CycloudGatewayPolicy, as JSON.
                    type: string
                  targetRefs:
                    default: []
                    description: Those of the spec and, while one of them is not found, those that it had before.
                    items:
                      properties:
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                      required:
                      - group
                      - kind
                      - name
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        title: TrafficPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    gateway.networking.k8s.io/policy: Inherited
  name: cycloudgatewaypolicies.loadbalancing.cycloud.jp
spec:
  group: loadbalancing.cycloud.jp
  names:
    categories:
    - tenbin
    kind: CycloudGatewayPolicy
    plural: cycloudgatewaypolicies
    shortNames:
    - gatewaypolicy
    singular: cycloudgatewaypolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRefs[0].name
      name: Target
      type: string
    - jsonPath: .spec.default.network.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.ancestors[0].conditions[0].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for GatewayPolicySpec via `CustomResource`
        properties:
          spec:
            description: >-
              Settings for Gateways and Services in its namespace, or in the controller's
              namespace for a GatewayClass.
            properties:
              default:
                nullable: true
                properties:
                  network:
                    nullable: true
                    properties:
                      replicas:
                        description: Instances, each on a Target of its own and with its own VIPs. 1 by default.
                        format: int64
                        maximum: 7.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tenbin:
                    nullable: true
                    properties:
                      affinity:
                        description: "`sourceAddress` sends all of a client's flows to one backend. `client` does so across listeners."
                        enum:
                        - flow
                        - sourceAddress
                        - client
                        nullable: true
                        type: string
                      allowedSources:
                        description: Prefixes that may connect.
                        items:
                          maxLength: 49
                          type: string
                        maxItems: 128
                        minItems: 1
                        nullable: true
                        type: array
                      backends:
                        description: "`nodePorts` is for clusters whose pods the chassis can't reach."
                        enum:
                        - endpoints
                        - nodePorts
                        nullable: true
                        type: string
                      backupServices:
                        description: Services, as NAME or NAMESPACE/NAME, that get new flows only while no other can.
                        items:
                          maxLength: 127
                          type: string
                        maxItems: 16
                        nullable: true
                        type: array
                      balance:
                        description: "`maglev` by default. `perPacket` applies to UDP listeners alone."
                        enum:
                        - maglev
                        - leastFlows
                        - perPacket
                        nullable: true
                        type: string
                      deniedSources:
                        description: >-
                          Prefixes that get no answer. Those of a class's `override` are denied besides
                          any others.
                        items:
                          maxLength: 49
                          type: string
                        maxItems: 1024
                        nullable: true
                        type: array
                      families:
                        description: By default IPv4, or IPv6 where a label has nothing else.
                        items:
                          enum:
                          - IPv4
                          - IPv6
                          type: string
                        maxItems: 2
                        minItems: 1
                        nullable: true
                        type: array
                      forwarding:
                        description: "`nat` by default. The others need backends that are set up for them."
                        enum:
                        - nat
                        - l2
                        - ipip
                        - gre
                        - gue
                        - vxlan
                        nullable: true
                        type: string
                      healthCheck:
                        description: How the backends of every listener are probed.
                        properties:
                          ca:
                            maxLength: 8192
                            type: string
                          encoding:
                            enum:
                            - text
                            - hex
                            type: string
                          expect:
                            maxLength: 1024
                            type: string
                          expectReply:
                            type: boolean
                          fall:
                            type: integer
                          host:
                            maxLength: 1024
                            type: string
                          intervalMillis:
                            type: integer
                          jitterPercent:
                            type: integer
                          livenessPort:
                            type: integer
                          path:
                            maxLength: 1024
                            type: string
                          port:
                            type: integer
                          protocol:
                            enum:
                            - TCP
                            - HTTP
                            - UDP
                            - HTTPS
                            - GRPC
                            type: string
                          proxyHeader:
                            type: boolean
                          rise:
                            type: integer
                          send:
                            maxLength: 1024
                            type: string
                          service:
                            maxLength: 1024
                            type: string
                          statuses:
                            items:
                              type: integer
                            maxItems: 32
                            type: array
                          timeoutMillis:
                            type: integer
                          tls:
                            type: boolean
                          verify:
                            type: boolean
                          whenAllDown:
                            enum:
                            - useAll
                            - refuse
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      idleTimeoutSeconds:
                        format: int64
                        maximum: 86400.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      perSource:
                        description: Limits for each IPv4 address and each IPv6 /64, on each listener. 0 is no limit.
                        nullable: true
                        properties:
                          maxFlows:
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          newFlowsPerSecond:
                            format: int64
                            maximum: 1000000.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      portRanges:
                        items:
                          description: >-
                            The listener on `port` also takes the ports up to `endPort`. Backends get the
                            one that the client used.
                          properties:
                            endPort:
                              format: int64
                              maximum: 65535.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            port:
                              format: int64
                              maximum: 65535.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            protocol:
                              description: Both by default.
                              enum:
                              - TCP
                              - UDP
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 64
                        nullable: true
                        type: array
                      preserveSource:
                        description: "`nat` keeps the client's address. Only a policy on a class may turn it on."
                        nullable: true
                        type: boolean
                      proxyProtocol:
                        description: "`v2` tells backends the client's address in a PROXY header, which they must expect. `nat` only."
                        enum:
                        - v2
                        - none
                        nullable: true
                        type: string
                      quic:
                        description: UDP listeners route by the server ID in QUIC connection IDs.
                        nullable: true
                        properties:
                          serverIdLength:
                            description: An endpoint's ID is this many of the last bytes of its address. 0 turns it off.
                            format: int64
                            maximum: 15.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      slowStartSeconds:
                        description: >-
                          A backend that is new or has recovered reaches its weight over this time. 0 is
                          at once.
                        format: int64
                        maximum: 3600.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      translateFamily:
                        description: A VIP may use endpoints of the other address family. `nat` only.
                        nullable: true
                        type: boolean
                      withdrawWhenDown:
                        description: A VIP is not announced while none of its listeners has a backend that is up.
                        nullable: true
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              override:
                description: >-
                  Beats every `default`, field by field. One on a class also beats one on a
                  Gateway.
                nullable: true
                properties:
                  network:
                    nullable: true
                    properties:
                      replicas:
                        description: Instances, each on a Target of its own and with its own VIPs. 1 by default.
                        format: int64
                        maximum: 7.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tenbin:
                    nullable: true
                    properties:
                      affinity:
                        description: "`sourceAddress` sends all of a client's flows to one backend. `client` does so across listeners."
                        enum:
                        - flow
                        - sourceAddress
                        - client
                        nullable: true
                        type: string
                      allowedSources:
                        description: Prefixes that may connect.
                        items:
                          maxLength: 49
                          type: string
                        maxItems: 128
                        minItems: 1
                        nullable: true
                        type: array
                      backends:
                        description: "`nodePorts` is for clusters whose pods the chassis can't reach."
                        enum:
                        - endpoints
                        - nodePorts
                        nullable: true
                        type: string
                      backupServices:
                        description: Services, as NAME or NAMESPACE/NAME, that get new flows only while no other can.
                        items:
                          maxLength: 127
                          type: string
                        maxItems: 16
                        nullable: true
                        type: array
                      balance:
                        description: "`maglev` by default. `perPacket` applies to UDP listeners alone."
                        enum:
                        - maglev
                        - leastFlows
                        - perPacket
                        nullable: true
                        type: string
                      deniedSources:
                        description: >-
                          Prefixes that get no answer. Those of a class's `override` are denied besides
                          any others.
                        items:
                          maxLength: 49
                          type: string
                        maxItems: 1024
                        nullable: true
                        type: array
                      families:
                        description: By default IPv4, or IPv6 where a label has nothing else.
                        items:
                          enum:
                          - IPv4
                          - IPv6
                          type: string
                        maxItems: 2
                        minItems: 1
                        nullable: true
                        type: array
                      forwarding:
                        description: "`nat` by default. The others need backends that are set up for them."
                        enum:
                        - nat
                        - l2
                        - ipip
                        - gre
                        - gue
                        - vxlan
                        nullable: true
                        type: string
                      healthCheck:
                        description: How the backends of every listener are probed.
                        properties:
                          ca:
                            maxLength: 8192
                            type: string
                          encoding:
                            enum:
                            - text
                            - hex
                            type: string
                          expect:
                            maxLength: 1024
                            type: string
                          expectReply:
                            type: boolean
                          fall:
                            type: integer
                          host:
                            maxLength: 1024
                            type: string
                          intervalMillis:
                            type: integer
                          jitterPercent:
                            type: integer
                          livenessPort:
                            type: integer
                          path:
                            maxLength: 1024
                            type: string
                          port:
                            type: integer
                          protocol:
                            enum:
                            - TCP
                            - HTTP
                            - UDP
                            - HTTPS
                            - GRPC
                            type: string
                          proxyHeader:
                            type: boolean
                          rise:
                            type: integer
                          send:
                            maxLength: 1024
                            type: string
                          service:
                            maxLength: 1024
                            type: string
                          statuses:
                            items:
                              type: integer
                            maxItems: 32
                            type: array
                          timeoutMillis:
                            type: integer
                          tls:
                            type: boolean
                          verify:
                            type: boolean
                          whenAllDown:
                            enum:
                            - useAll
                            - refuse
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      idleTimeoutSeconds:
                        format: int64
                        maximum: 86400.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      perSource:
                        description: Limits for each IPv4 address and each IPv6 /64, on each listener. 0 is no limit.
                        nullable: true
                        properties:
                          maxFlows:
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          newFlowsPerSecond:
                            format: int64
                            maximum: 1000000.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      portRanges:
                        items:
                          description: >-
                            The listener on `port` also takes the ports up to `endPort`. Backends get the
                            one that the client used.
                          properties:
                            endPort:
                              format: int64
                              maximum: 65535.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            port:
                              format: int64
                              maximum: 65535.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            protocol:
                              description: Both by default.
                              enum:
                              - TCP
                              - UDP
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 64
                        nullable: true
                        type: array
                      preserveSource:
                        description: "`nat` keeps the client's address. Only a policy on a class may turn it on."
                        nullable: true
                        type: boolean
                      proxyProtocol:
                        description: "`v2` tells backends the client's address in a PROXY header, which they must expect. `nat` only."
                        enum:
                        - v2
                        - none
                        nullable: true
                        type: string
                      quic:
                        description: UDP listeners route by the server ID in QUIC connection IDs.
                        nullable: true
                        properties:
                          serverIdLength:
                            description: An endpoint's ID is this many of the last bytes of its address. 0 turns it off.
                            format: int64
                            maximum: 15.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      slowStartSeconds:
                        description: >-
                          A backend that is new or has recovered reaches its weight over this time. 0 is
                          at once.
                        format: int64
                        maximum: 3600.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      translateFamily:
                        description: A VIP may use endpoints of the other address family. `nat` only.
                        nullable: true
                        type: boolean
                      withdrawWhenDown:
                        description: A VIP is not announced while none of its listeners has a backend that is up.
                        nullable: true
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              targetRefs:
                items:
                  properties:
                    group:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                  required:
                  - group
                  - kind
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - targetRefs
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            nullable: true
            properties:
              ancestors:
                default: []
                items:
                  properties:
                    ancestorRef:
                      default: {}
                      description: |-
                        Every kind of reference that Gateway API has. Absent fields stay absent, since other
                        controllers' entries in a status must be written back as they were.
                      properties:
                        group:
                          nullable: true
                          type: string
                        kind:
                          nullable: true
                          type: string
                        name:
                          nullable: true
                          type: string
                        namespace:
                          nullable: true
                          type: string
                        port:
                          format: int64
                          nullable: true
                          type: integer
                        sectionName:
                          nullable: true
                          type: string
                        weight:
                          format: int64
                          nullable: true
                          type: integer
                      type: object
                    conditions:
                      default: []
                      items:
                        properties:
                          lastTransitionTime:
                            default: ""
                            type: string
                          message:
                            default: ""
                            type: string
                          observedGeneration:
                            format: int64
                            nullable: true
                            type: integer
                          reason:
                            default: ""
                            type: string
                          status:
                            default: ""
                            type: string
                          type:
                            default: ""
                            type: string
                        type: object
                      type: array
                    controllerName:
                      default: ""
                      type: string
                  type: object
                type: array
              tenbin:
                default:
                  lastGood: ""
                  targetRefs: []
                description: >-
                  What is in force. It is recorded here before it is used, so a mistake in the
                  spec can't lose it.
                properties:
                  lastGood:
                    default: ""
                    description: The last valid `default` and `override` of a CycloudGatewayPolicy, as JSON.
                    type: string
                  targetRefs:
                    default: []
                    description: Those of the spec and, while one of them is not found, those that it had before.
                    items:
                      properties:
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                      required:
                      - group
                      - kind
                      - name
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        title: GatewayPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gatewayinstances.network.loadbalancing.cycloud.jp
spec:
  group: network.loadbalancing.cycloud.jp
  names:
    categories:
    - tenbin
    kind: GatewayInstance
    plural: gatewayinstances
    singular: gatewayinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.dataplaneTargetRef.name
      name: Target
      type: string
    - jsonPath: .spec.tenbin.instance.addresses
      name: Addresses
      type: string
    - jsonPath: .status.conditions[?(@.type=='Synced')].reason
      name: Synced
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for InstanceSpec via `CustomResource`
        properties:
          spec:
            description: One replica of a Gateway or a Service. Only the controller writes these.
            properties:
              dataplaneTargetRef:
                properties:
                  kind:
                    default: ""
                    type: string
                  name:
                    type: string
                required:
                - name
                type: object
              tenbin:
                properties:
                  instance:
                    description: As in a slice.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  label:
                    type: string
                  proxies:
                    description: Where an instance's HTTP, HTTPS and TLS ports lead.
                    nullable: true
                    properties:
                      definitions:
                        default: []
                        description: The kinds that its site is made of.
                        items:
                          properties:
                            kind:
                              type: string
                            uid:
                              description: Of its CRD, which tells objects that were deleted from those that went with it.
                              type: string
                          required:
                          - kind
                          - uid
                          type: object
                        type: array
                      pool:
                        default: ""
                        description: The ProxyPool.
                        type: string
                    type: object
                  routes:
                    default: []
                    items:
                      description: The route that has a listener's traffic.
                      properties:
                        definition:
                          description: >-
                            The UID of its CRD, which tells a route that was deleted from one that went
                            with it.
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        port:
                          format: int32
                          type: integer
                        protocol:
                          type: string
                      required:
                      - definition
                      - name
                      - namespace
                      - port
                      - protocol
                      type: object
                    type: array
                  source:
                    description: >-
                      What an instance's settings were made from. They stay while any of it is in
                      doubt.
                    nullable: true
                    properties:
                      backupServices:
                        default: []
                        items:
                          type: string
                        type: array
                      class:
                        default: ""
                        description: The GatewayClass.
                        type: string
                      policies:
                        default: []
                        description: Each as NAMESPACE/NAME.
                        items:
                          type: string
                        type: array
                      policyDefinition:
                        default: ""
                        description: >-
                          The UID of their CRD, which tells a policy that was deleted from one that went
                          with it.
                        type: string
                      policyGoneSince:
                        description: Since when one of the policies has been gone, in seconds since 1970.
                        format: int64
                        nullable: true
                        type: integer
                      usesNodePorts:
                        default: false
                        type: boolean
                    type: object
                required:
                - instance
                - label
                type: object
            required:
            - dataplaneTargetRef
            - tenbin
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              tenbin:
                default:
                  chassis: []
                  served: []
                properties:
                  chassis:
                    default: []
                    items:
                      properties:
                        message:
                          type: string
                        name:
                          type: string
                        state:
                          enum:
                          - Synced
                          - Pending
                          - Refused
                          - Failing
                          - Unreachable
                          type: string
                      required:
                      - message
                      - name
                      - state
                      type: object
                    type: array
                  served:
                    default: []
                    description: The addresses that some chassis has announced.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        required:
        - spec
        title: GatewayInstance
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addressclaims.tenbin.example
spec:
  group: tenbin.example
  names:
    categories:
    - tenbin
    kind: AddressClaim
    plural: addressclaims
    singular: addressclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.gateway
      name: Gateway
      type: string
    - jsonPath: .spec.target
      name: Target
      type: string
    - jsonPath: .spec.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for Claim via `CustomResource`
        properties:
          spec:
            description: |-
              A VIP that is given out. It is named after the address, so no two can exist. Only the controller
              writes these.
            properties:
              address:
                type: string
              gateway:
                description: The name of a Gateway, or service/NAME.
                type: string
              label:
                type: string
              namespace:
                type: string
              ownerDefinition:
                description: >-
                  The UID of the Gateway's CRD, which tells a Gateway that was deleted from one
                  that went with it.
                nullable: true
                type: string
              phase:
                enum:
                - Bound
                - Retiring
                - Released
                type: string
              replica:
                format: int32
                type: integer
              since:
                description: When the phase began, in seconds since 1970.
                format: int64
                type: integer
              target:
                type: string
            required:
            - address
            - gateway
            - label
            - namespace
            - phase
            - replica
            - since
            - target
            type: object
        required:
        - spec
        title: AddressClaim
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: proxypools.tenbin.example
spec:
  group: tenbin.example
  names:
    categories:
    - tenbin
    kind: ProxyPool
    plural: proxypools
    singular: proxypool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Ready
      type: string
    - jsonPath: .status.summary
      name: Proxies
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for PoolSpec via `CustomResource`
        properties:
          spec:
            description: The proxies of the GatewayClasses whose parametersRef names it.
            properties:
              acme:
                description: >-
                  The authority for listeners that ask for certificates. With none, no authority
                  is contacted.
                nullable: true
                properties:
                  ca:
                    description: In PEM, for the directory's own certificate. By default the public authorities.
                    nullable: true
                    type: string
                  contact:
                    description: An e-mail address.
                    nullable: true
                    type: string
                  directory:
                    description: Its URL. To name it is to agree to the authority's terms of service.
                    type: string
                  externalAccountSecretName:
                    description: In the controller's namespace, with key-id and hmac-key.
                    nullable: true
                    type: string
                  ordersPerDay:
                    description: For each namespace, without renewals. 50 by default.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  resolvers:
                    default: []
                    description: >-
                      Name servers that see names as the authority does. By default the controller's
                      own.
                    items:
                      type: string
                    type: array
                  validatesFrom:
                    default: []
                    description: Prefixes that its challenges come from. By default anywhere.
                    items:
                      type: string
                    type: array
                  zoneOrdersPerWeek:
                    description: Of those, for the names that Gateways are given. 5 by default.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                required:
                - directory
                type: object
              addresses:
                description: The proxies. One with both families is listed in each.
                items:
                  anyOf:
                  - format: ipv4
                  - format: ipv6
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              apiPort:
                default: 7443
                format: int32
                maximum: 65535.0
                minimum: 1.0
                type: integer
              drainSeconds:
                default: 300
                description: How long a proxy that has left the pool keeps its open connections.
                format: int32
                maximum: 65535.0
                minimum: 0.0
                type: integer
              limits:
                description: What each Gateway may use of each proxy.
                properties:
                  bodyBytes:
                    minimum: 1.0
                    type: integer
                  connectTimeout:
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  connections:
                    minimum: 1.0
                    type: integer
                  headBytes:
                    minimum: 1.0
                    type: integer
                  headTimeout:
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  idleTimeout:
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  keepAliveTimeout:
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  requests:
                    minimum: 1.0
                    type: integer
                  responseTimeout:
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  stallTimeout:
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  streams:
                    minimum: 1.0
                    type: integer
                type: object
              port:
                default: 7080
                description: Where each takes the chassis's connections, with a PROXY header.
                format: int32
                maximum: 65535.0
                minimum: 1.0
                type: integer
              secretName:
                default: tenbin-proxy
                description: In the controller's namespace, with ca.crt, and token or tls.crt and tls.key.
                type: string
              serverName:
                description: >-
                  The name in the certificates of the proxies' APIs. By default each must have
                  its address.
                nullable: true
                type: string
              serviceRef:
                description: A Service whose endpoints are the proxies, whether or not they are ready.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    description: By default the controller's.
                    nullable: true
                    type: string
                required:
                - name
                type: object
              signIn:
                nullable: true
                properties:
                  allowedIssuerNetworks:
                    default: []
                    description: Prefixes where an issuer may be, though they are not public or are denied.
                    items:
                      type: string
                    type: array
                  deniedIssuerNetworks:
                    default: []
                    description: The platform's own public prefixes.
                    items:
                      type: string
                    type: array
                type: object
            type: object
            x-kubernetes-validations:
            - message: give serviceRef or addresses
              rule: has(self.serviceRef) != has(self.addresses)
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              proxies:
                default: []
                items:
                  properties:
                    address:
                      type: string
                    leftAt:
                      description: When it left the pool, in seconds since 1970.
                      format: int64
                      nullable: true
                      type: integer
                    message:
                      type: string
                    state:
                      description: Pending, Synced, Draining, Failing or Foreign.
                      type: string
                  required:
                  - address
                  - message
                  - state
                  type: object
                type: array
              summary:
                default: ""
                type: string
            type: object
        required:
        - spec
        title: ProxyPool
        type: object
        x-kubernetes-validations:
        - message: the name is over 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    gateway.networking.k8s.io/policy: Inherited
  name: identitypolicies.tenbin.example
spec:
  group: tenbin.example
  names:
    categories:
    - tenbin
    kind: IdentityPolicy
    plural: identitypolicies
    singular: identitypolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRefs[0].name
      name: Target
      type: string
    - jsonPath: .spec.issuer
      name: Issuer
      type: string
    - jsonPath: .status.ancestors[0].conditions[?(@.type=='Programmed')].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for IdentitySpec via `CustomResource`
        properties:
          spec:
            description: >-
              Puts Gateways, listeners or routes of its namespace behind sign-in with OpenID
              Connect.
            properties:
              allow:
                description: Any one entry will do. With none, nobody is let in.
                nullable: true
                properties:
                  domains:
                    items:
                      type: string
                    nullable: true
                    type: array
                  emails:
                    items:
                      type: string
                    nullable: true
                    type: array
                  groups:
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              assumeVerifiedEmails:
                description: For an issuer that never sends email_verified.
                nullable: true
                type: boolean
              audiences:
                description: That a bearer token may be for, besides the client.
                items:
                  type: string
                nullable: true
                type: array
              ca:
                description: Authorities in PEM, besides those of caCertificateRefs.
                nullable: true
                type: string
              caCertificateRefs:
                description: >-
                  ConfigMaps with ca.crt, for the issuer's certificate. By default the public
                  authorities.
                items:
                  description: |-
                    Every kind of reference that Gateway API has. Absent fields stay absent, since other
                    controllers' entries in a status must be written back as they were.
                  properties:
                    group:
                      nullable: true
                      type: string
                    kind:
                      nullable: true
                      type: string
                    name:
                      nullable: true
                      type: string
                    namespace:
                      nullable: true
                      type: string
                    port:
                      format: int64
                      nullable: true
                      type: integer
                    sectionName:
                      nullable: true
                      type: string
                    weight:
                      format: int64
                      nullable: true
                      type: integer
                  type: object
                maxItems: 8
                nullable: true
                type: array
              clientId:
                nullable: true
                type: string
              clientSecretRef:
                description: In the policy's namespace.
                nullable: true
                properties:
                  key:
                    description: By default client-secret.
                    nullable: true
                    type: string
                  name:
                    default: ""
                    type: string
                type: object
              groupsClaim:
                description: By default groups.
                nullable: true
                type: string
              issuer:
                description: Its URL, just as its tokens have it.
                nullable: true
                type: string
              openPaths:
                description: Prefixes of paths to which this policy doesn't apply.
                items:
                  type: string
                nullable: true
                type: array
              parameters:
                additionalProperties:
                  type: string
                description: More for the authorization request.
                nullable: true
                type: object
              scopes:
                description: >-
                  Besides openid. By default email, and groups where the issuer has it and the
                  policy needs it.
                items:
                  type: string
                nullable: true
                type: array
              sessionLifetime:
                description: Such as 8h. By default 12h.
                nullable: true
                type: string
              targetRefs:
                items:
                  description: A Gateway, a ListenerSet, an HTTPRoute or a GRPCRoute.
                  properties:
                    group:
                      nullable: true
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    sectionName:
                      description: One listener of a Gateway or a ListenerSet.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - targetRefs
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            nullable: true
            properties:
              ancestors:
                default: []
                items:
                  properties:
                    ancestorRef:
                      default: {}
                      description: |-
                        Every kind of reference that Gateway API has. Absent fields stay absent, since other
                        controllers' entries in a status must be written back as they were.
                      properties:
                        group:
                          nullable: true
                          type: string
                        kind:
                          nullable: true
                          type: string
                        name:
                          nullable: true
                          type: string
                        namespace:
                          nullable: true
                          type: string
                        port:
                          format: int64
                          nullable: true
                          type: integer
                        sectionName:
                          nullable: true
                          type: string
                        weight:
                          format: int64
                          nullable: true
                          type: integer
                      type: object
                    conditions:
                      default: []
                      items:
                        properties:
                          lastTransitionTime:
                            default: ""
                            type: string
                          message:
                            default: ""
                            type: string
                          observedGeneration:
                            format: int64
                            nullable: true
                            type: integer
                          reason:
                            default: ""
                            type: string
                          status:
                            default: ""
                            type: string
                          type:
                            default: ""
                            type: string
                        type: object
                      type: array
                    controllerName:
                      default: ""
                      type: string
                  type: object
                type: array
              tenbin:
                default:
                  targetRefs: []
                properties:
                  targetRefs:
                    default: []
                    description: Those of the spec and, while one of them is not found, those that it had before.
                    items:
                      description: A Gateway, a ListenerSet, an HTTPRoute or a GRPCRoute.
                      properties:
                        group:
                          nullable: true
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        sectionName:
                          description: One listener of a Gateway or a ListenerSet.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        title: IdentityPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
