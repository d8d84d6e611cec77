# An instance says where a VIP's traffic goes, so a tenant with every right in a namespace must still
# not write one. Changes to metadata pass, for the garbage collector.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenbin-controller-only}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [network.loadbalancing.cycloud.jp, tenbin.example]
        apiVersions: ["*"]
        resources: [gatewayinstances, gatewayinstances/status, addressclaims]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:tenbin-system:tenbin-controller'
  validations:
    - expression: oldObject != null && object.spec == oldObject.spec && request.?subResource.orValue('') == ''
      message: only tenbin-controller writes these; change the Gateway instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenbin-controller-only}
spec:
  policyName: tenbin-controller-only
  validationActions: [Deny]
