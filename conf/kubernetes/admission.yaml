# An instance says where a VIP's traffic goes, so a tenant with every right in a namespace must still
# not write one. Changes to metadata pass, and Kubernetes may clean up after a Gateway or a namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenbin-controller-only}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [network.loadbalancing.cycloud.jp, tenbin.example]
        apiVersions: ["*"]
        resources: [gatewayinstances, gatewayinstances/status, addressclaims]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:tenbin-system:tenbin-controller'
    - name: not-cleaning-up
      expression: >-
        request.operation != 'DELETE' || !(request.userInfo.username in [
        'system:serviceaccount:kube-system:generic-garbage-collector',
        'system:serviceaccount:kube-system:namespace-controller',
        'system:kube-controller-manager'])
  validations:
    - expression: request.operation == 'UPDATE' && object.spec == oldObject.spec && request.?subResource.orValue('') == ''
      message: only tenbin-controller writes these; change the Gateway or the Service instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenbin-controller-only}
spec:
  policyName: tenbin-controller-only
  validationActions: [Deny]
---
# Roles can't tell one Service from another, and the controller needs to write only its aliases.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenbin-aliases-only}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:tenbin-system:tenbin-controller'
  validations:
    - expression: >-
        [object, oldObject].all(service, service == null || (
        service.spec.type == 'ExternalName' && !has(service.spec.externalIPs) &&
        service.metadata.name.startsWith('gateway-') &&
        has(service.metadata.annotations) && 'tenbin.example/propagated' in service.metadata.annotations))
      message: tenbin-controller may write only the aliases of Gateways
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenbin-aliases-only}
spec:
  policyName: tenbin-aliases-only
  validationActions: [Deny]
