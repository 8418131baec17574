//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// peerMode makes this program a peer: peer KIND TARGETS PORT [EXPORTER_PORT].
const peerMode = "peer"

// runPeer probes each target once a second, from a goroutine and a ticker of its
// own, as the kubelet does. Phases are spread evenly. It closes with the same
// line as sonde run.
func runPeer(ctx context.Context, args []string) error {
	var numbers [3]int
	for i, arg := range args[2:] {
		numbers[i], _ = strconv.Atoi(arg) // the parent wrote them
	}
	targets, port := numbers[0], numbers[1]
	attempt := map[string]func() error{
		"stock":    stock(port),
		"bare":     bare(port),
		"exporter": viaExporter(port, numbers[2]),
	}[args[1]]

	var mu sync.Mutex
	var lateness []time.Duration
	failed := 0
	var wg sync.WaitGroup
	began := time.Now()
	for i := range targets {
		wg.Go(func() {
			time.Sleep(time.Until(began.Add(time.Second * time.Duration(i) / time.Duration(targets))))
			ticker := time.NewTicker(time.Second)
			defer ticker.Stop()
			for {
				select {
				case <-ctx.Done():
					return
				case due := <-ticker.C:
					late, err := time.Since(due), attempt()
					mu.Lock()
					if lateness = append(lateness, late); err != nil {
						failed++
					}
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	if len(lateness) == 0 {
		return errors.New("no attempt was made")
	}
	slices.Sort(lateness)
	fmt.Printf("%d attempts: %d failed, 0 errored; 99%% started within %.1f ms of their time.\n",
		len(lateness), failed, lateness[len(lateness)*99/100].Seconds()*1000)
	return nil
}

// stock is net/http with the settings of the kubelet's pkg/probe/http.
func stock(port int) func() error {
	dialer := &net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = linger(int(fd)) })
	}}
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, ForceAttemptHTTP2: true, DialContext: dialer.DialContext,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // as the kubelet
	}
	url := fmt.Sprintf("http://%s:%d/", local, port)
	return func() error {
		_, err := get(&http.Client{Transport: transport, Timeout: time.Second}, url)
		return err
	}
}

func get(client *http.Client, url string) ([]byte, error) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"User-Agent": {"kube-probe/1.37"}, "Accept": {"*/*"}}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 10<<10))
	if err == nil && resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status)
	}
	return body, err
}

func linger(fd int) error {
	return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: 1})
}

// bare is blocking system calls, with no timeout and no parser.
func bare(port int) func() error {
	request := []byte("GET / HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n\r\n")
	return func() error {
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		if err != nil {
			return err
		}
		defer func() { _ = syscall.Close(fd) }()
		if err := syscall.Connect(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
			return err
		}
		if _, err := syscall.Write(fd, request); err != nil {
			return err
		}
		var reply [512]byte
		if _, err := syscall.Read(fd, reply[:]); err != nil || bytes.HasPrefix(reply[:], []byte("HTTP/1.1 200")) {
			return err
		}
		return errors.New("not a 200")
	}
}

// viaExporter scrapes blackbox_exporter as Prometheus does, on kept connections.
func viaExporter(port, exporterPort int) func() error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}, Timeout: 10 * time.Second}
	url := fmt.Sprintf("http://%s:%d/probe?module=http&target=http://%[1]s:%[3]d/", local, exporterPort, port)
	return func() error {
		body, err := get(client, url)
		if err == nil && !bytes.Contains(body, []byte("probe_success 1")) {
			err = errors.New("the probe failed")
		}
		return err
	}
}
