sites:
  - name: example
    listeners:
      - {name: http, port: 8080, protocol: HTTP}
    routes:
      - name: web
        rules:
          # The proxy's own health check stands in for a backend, so this works as it is.
          - name: hello
            matches: [{path: {type: Exact, value: /hello}}]
            filters:
              - type: URLRewrite
                urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /livez}}
            backends: [{endpoints: ["127.0.0.1:9465"]}]
          - name: moved
            matches: [{path: {type: PathPrefix, value: /old}}]
            filters:
              - type: RequestRedirect
                requestRedirect:
                  statusCode: 301
                  path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}
          # Your application.
          - name: application
            timeouts: {request: 30s}
            backends: [{endpoints: ["127.0.0.1:3000"]}]
