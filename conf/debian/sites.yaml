# /usr/share/doc/tenbin/docs/sites.md has every field. `systemctl reload tenbin-proxy` applies it.
sites:
  - name: default
    listeners:
      - {name: http, port: 80, protocol: HTTP}
#      - name: https
#        port: 443
#        protocol: HTTPS
#        certificates: [{certificateFile: proxy-keys/default.pem, keyFile: proxy-keys/default.key}]
    routes:
      - name: to-https
        listeners: [http]
        rules:
          - filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]
#      - name: application
#        listeners: [https]
#        rules:
#          - backends: [{endpoints: ["127.0.0.1:3000"]}]
