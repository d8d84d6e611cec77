version: 1
owner: me
generation: 3
sites:
  - name: shop/web
    addresses: [192.0.2.10, "2001:db8::10"]
    trustedProxies: [203.0.113.0/24]
    limits:
      connections: 1000
      requests: 500
      streams: 50
      headBytes: 8192
      bodyBytes: 1000000
      headTimeout: 5s
      keepAliveTimeout: 1m30s
      stallTimeout: 20s
      connectTimeout: 500ms
      responseTimeout: 2m
      idleTimeout: 2h
    listeners:
      - {name: http, port: 80, protocol: HTTP}
      - name: https
        port: 443
        protocol: HTTPS
        hostname: "*.shop.example"
        certificates: [{certificate: chain, key: secret one}]
        clientCertificates: {ca: authority, optional: true}
      - {name: pass, port: 443, protocol: TLS}
    routes:
      - name: shop/web
        listeners: [https]
        hostnames: [www.shop.example]
        rules:
          - name: api
            matches:
              - path: {type: PathPrefix, value: /api}
                method: GET
                headers: [{type: RegularExpression, name: tier, value: "gold|tin"}]
                queryParams: [{name: v, value: "2"}]
            timeouts: {request: 10s, backendRequest: 2s}
            filters:
              - type: RequestHeaderModifier
                requestHeaderModifier: {set: [{name: a, value: b}], add: [{name: c, value: d}], remove: [e]}
              - type: URLRewrite
                urlRewrite: {hostname: inner.example, path: {type: ReplacePrefixMatch, replacePrefixMatch: /v2}}
              - type: RequestMirror
                requestMirror: {backend: {endpoints: ["198.51.100.12:80"]}, percent: 10}
              - type: CORS
                cors:
                  allowOrigins: ["https://*.shop.example"]
                  allowCredentials: true
                  allowMethods: [PUT]
                  allowHeaders: [f]
                  exposeHeaders: [g]
                  maxAge: 60
            backends:
              - endpoints: ["198.51.100.11:8443"]
                weight: 9
                protocol: HTTP2
                tls:
                  hostname: inner.example
                  ca: authority
                  subjectAltNames: [{type: URI, uri: "spiffe://shop/web"}]
                  clientCertificate: {certificate: chain, key: secret two}
                filters:
                  - type: ResponseHeaderModifier
                    responseHeaderModifier: {remove: [server]}
              - {invalid: true}
          - matches: [{grpc: {service: shop.Cart, method: Add}}]
            filters:
              - type: RequestRedirect
                requestRedirect: {scheme: https, port: 8443, statusCode: 308, path: {type: ReplaceFullPath, replaceFullPath: /}}
