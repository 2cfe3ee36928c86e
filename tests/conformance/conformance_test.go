// Package conformance runs the official Multi-Cluster Services conformance suite, unmodified.
package conformance

import (
	"testing"

	"sigs.k8s.io/mcs-api/conformance"
)

func TestConformance(t *testing.T) {
	conformance.TestConformance(t)
}
