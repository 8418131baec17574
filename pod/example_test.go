package pod_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// instant is a Runtime whose containers exit with 0 as soon as they start.
type instant struct{ pod.Instance }

func (instant) IP() string { return "192.0.2.1" }

func (instant) Dial(context.Context, string, string) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

func (i instant) Start(context.Context, *corev1.Container, io.Writer) (pod.Instance, error) {
	return i, nil
}

func (instant) Wait() (pod.Exit, error) { return pod.Exit{Code: 0}, nil }

func ExampleRunner() {
	set := manifest.Parse("job.yaml", []byte(`
apiVersion: v1
kind: Pod
metadata: {name: job}
spec:
  restartPolicy: Never
  initContainers: [{name: migrate, image: shop}]
  containers: [{name: report, image: shop}]
`))
	runner := &pod.Runner{Pod: set.Workloads[0].Pod, Runtime: instant{}, OnEvent: func(e pod.Event) {
		if e.Reason == pod.Started {
			fmt.Println(e.Message)
		}
	}}
	if err := runner.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	fmt.Println(runner.Status().Phase)
	// Output:
	// Started container migrate
	// Started container report
	// Succeeded
}
