# A tenant's part without Gateway API: a web server and a DNS server behind one VIP.
apiVersion: v1
kind: Service
metadata: {name: blog}
spec:
  type: LoadBalancer
  loadBalancerClass: tenbin.example/network
  selector: {app: blog}
  ports:
    - {name: web, protocol: TCP, port: 80}
    - {name: dns, protocol: UDP, port: 53}
