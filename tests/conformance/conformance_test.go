// Gateway API's conformance suite, as it is. scripts/conformance builds it and runs it in the lab.
package conformance_test

import (
	"testing"

	"sigs.k8s.io/gateway-api/conformance"
)

func TestConformance(t *testing.T) {
	conformance.RunConformance(t)
}
