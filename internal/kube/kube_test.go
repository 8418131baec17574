package kube

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	gorilla "github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/internal/kube/kubetest"
)

func connect(t *testing.T, objects ...string) (*Client, *kubetest.Server) {
	t.Helper()
	server := kubetest.New()
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	err := os.WriteFile(path, kubetest.Kubeconfig(server.URL), 0o600)
	for _, object := range objects {
		err = errors.Join(err, server.Add(object))
	}
	client, clientErr := NewClient(Config{Kubeconfig: path})
	if err := errors.Join(err, clientErr); err != nil {
		t.Fatal(err)
	}
	return client, server
}

type silentServer struct{}

func (silentServer) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestASilentServerIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		resp, err := (&http.Client{Transport: &limitedTransport{silentServer{}, new(atomic.Bool)}}).Get("https://cluster.invalid")
		if err == nil {
			resp.Body.Close()
		}
		if took := time.Since(began); took != 10*time.Second || !strings.Contains(fmt.Sprint(err), "no answer within 10 s") {
			t.Errorf("after %s: %v", took, err)
		}
	})
}

var webPod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}

func TestForward(t *testing.T) {
	client, server := connect(t)
	// Like containerd, this names the port on both channels first.
	server.Handle("pods/portforward", func(w http.ResponseWriter, r *http.Request) {
		socket, err := (&gorilla.Upgrader{Subprotocols: []string{forwardProtocol}}).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		defer socket.Close()
		send := func(message string) { _ = socket.WriteMessage(gorilla.BinaryMessage, []byte(message)) }
		send("\x00\x50\x00")
		send("\x01\x50\x00")
		switch r.URL.Query().Get("ports") {
		case "80":
			_, echo, _ := socket.ReadMessage()
			send(string(echo))
		case "81":
			send("\x01error forwarding port 81: dial tcp4 127.0.0.1:81: connect: connection refused")
		default:
			send("\x01network namespace is closed")
		}
	})
	exchange := func(port int) (string, error) {
		conn, err := client.Forward(t.Context(), webPod, port)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
			return "", err
		}
		_, _ = conn.Write([]byte("ping")) // the read fails too
		got, err := io.ReadAll(conn)
		return string(got), err
	}
	if got, err := exchange(80); got != "ping" || err != nil {
		t.Errorf("an open port: %q, %v", got, err)
	}
	if _, err := exchange(81); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port: %v", err)
	}
	if _, err := exchange(82); !errors.Is(err, ErrForward) {
		t.Errorf("the node's error: %v", err)
	}
	server.Handle("pods/portforward", kubetest.Status(http.StatusForbidden, `User "u" cannot create resource "pods/portforward"`))
	if _, err := exchange(80); fmt.Sprint(err) != `you may not create pods/portforward in namespace "shop"` {
		t.Errorf("without permission: %v", err)
	}
}

func TestProxyRefused(t *testing.T) {
	client, server := connect(t)
	for _, tt := range []struct {
		code      int
		body, err string
		refused   bool
	}{
		{503, `{"kind": "Status", "message": "error trying to reach service: dial tcp 10.0.0.1:80: connect: connection refused"}`, "", true},
		{503, `{"kind": "Status", "message": "error trying to reach service: dial tcp 10.0.0.1:80: connect: no route to host"}`, "cannot reach the pod", false},
		{503, `{"kind": "Status", "message": "error trying to reach service: EOF"}`, "", false},
		{503, "the database says: connection refused", "", false},
		{403, "the app's own page", "", false},
		{403, `{"kind": "Status", "details": {"kind": "pods"}}`, "you may not get pods/proxy", false},
	} {
		server.Handle("pods/proxy", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, tt.body, tt.code) })
		refused, err := client.ProxyRefused(t.Context(), webPod, 80, "/../../../secrets")
		if refused != tt.refused || (err != nil) != (tt.err != "") || !strings.Contains(fmt.Sprint(err), tt.err) {
			t.Errorf("%s: got %t, %v", tt.body, refused, err)
		}
	}
	if got, want := server.Requests()[0], "GET /api/v1/namespaces/shop/pods/web:80/proxy/secrets"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestManifestsHoldEachPodSpecOnce(t *testing.T) {
	object := func(kind, name, owner, spec string) string {
		if ownerKind, ownerName, owned := strings.Cut(owner, " "); owned {
			apiVersion := map[string]string{"Deployment": "apps/v1", "ReplicaSet": "apps/v1", "CronJob": "batch/v1", "Job": "batch/v1", "Database": "example.com/v1"}[ownerKind]
			owner = fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, controller: true}", apiVersion, ownerKind, ownerName)
		}
		return fmt.Sprintf("{kind: %s, metadata: {namespace: shop, name: %s, ownerReferences: [%s]}, spec: {%s}}", kind, name, owner, spec)
	}
	const containers = "containers: [{name: app}]"
	const template = "template: {metadata: {labels: {app: web}}, spec: {" + containers + "}}"
	client, server := connect(t,
		object("Deployment", "web", "", template), object("ReplicaSet", "web-0", "Deployment web", "replicas: 0, "+template),
		object("ReplicaSet", "web-1", "Deployment web", template), object("Pod", "web-1-a", "ReplicaSet web-1", containers),
		object("CronJob", "nightly", "", "jobTemplate: {spec: {template: {spec: {"+containers+"}}}}"),
		object("Job", "nightly-1", "CronJob nightly", "template: {spec: {"+containers+"}}"), object("Pod", "nightly-1-a", "Job nightly-1", containers),
		object("Pod", "db-0", "Database db", containers), object("Pod", "db-1", "Database db", containers), object("Pod", "bare", "", containers),
		object("Service", "web", "", "selector: {app: web}"), "{kind: Namespace, metadata: {name: shop}}")
	check := func(scope Scope, want string) {
		t.Helper()
		scope.Namespace = "shop"
		set, warnings, err := client.Manifests(t.Context(), scope)
		if err != nil {
			if err.Error() != want {
				t.Errorf("got %v, want %s", err, want)
			}
			return
		}
		var got []string
		for _, w := range set.Workloads {
			got = append(got, strings.TrimPrefix(w.File, "shop/"))
		}
		for _, err := range set.Errors {
			got = append(got, err.Message)
		}
		if !slices.Equal(got, strings.Split(want, ", ")) || len(warnings) > 0 || len(set.Services) != 1 || len(set.Namespaces) != 1 {
			t.Errorf("got %q, %v and %d Services; want %s", got, warnings, len(set.Services), want)
		}
	}
	check(Scope{}, "deployment/web, cronjob/nightly, pod/db-0, pod/bare")
	check(Scope{Selector: labels.SelectorFromSet(labels.Set{"app": "web"})}, "deployment/web")
	check(Scope{Targets: []Target{{"Pod", "web-1-a"}, {"CronJob", "nightly"}}}, "cronjob/nightly, pod/web-1-a")
	check(Scope{Targets: []Target{{"database", "db"}}}, "pod/db-0")
	check(Scope{Targets: []Target{{"Deployment", "wbe"}}}, `there is no deployment/wbe in namespace "shop"`)
	server.Handle("deployments", kubetest.Status(http.StatusForbidden, "forbidden"))
	check(Scope{}, `cronjob/nightly, replicaset/web-1, pod/db-0, pod/bare, you may not list deployments.apps in namespace "shop"`)
}
