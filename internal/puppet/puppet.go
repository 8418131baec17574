// Package puppet is a scripted probe target for tests. It logs one JSON line for each
// thing that happens to it, so two probers can be compared from the target's side.
//
//	puppet serve [-http N] [-https N] [-h2c N] [-grpc N] [-grpcs N] [-tcp N]
//	             [-bind IP] [-delay D] [-ignore-term] [-exit-after D] [-exit-code N]
//	             [-warm D] [-linger D] [-drain]
//	puppet app   [-help]
//	puppet fresh FILE AGE
//	puppet exec  [-code N] [-sleep D] [-out BYTES] [-echo TEXT]
//	puppet pause
//
// Lines go to the file named by PUPPET_LOG, or nowhere when it is unset.
package puppet

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Main runs the puppet as a program.
func Main() {
	term := make(chan os.Signal, 1)
	if len(os.Args) > 1 && os.Args[1] != "exec" {
		signal.Notify(term, syscall.SIGTERM, syscall.SIGINT)
	}
	p := Process{Stdout: os.Stdout, Log: logToFile, Listen: net.Listen, Term: term}
	os.Exit(p.Run(context.Background(), os.Args[1:]))
}

// Fields are the details of a logged event.
type Fields map[string]any

// A Log records one thing that happened to the puppet.
type Log func(event string, f Fields)

func logToFile(event string, f Fields) {
	path := os.Getenv("PUPPET_LOG")
	if path == "" {
		return
	}
	f["event"], f["time"] = event, float64(time.Now().UnixMicro())/1e6
	file := must(os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
	defer file.Close()
	must(file.Write(append(must(json.Marshal(f)), '\n')))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A Process is what the puppet needs from the operating system. A test in virtual
// time gives it stand-ins.
type Process struct {
	Stdout io.Writer
	Log    Log
	Listen func(network, address string) (net.Listener, error)
	// Term delivers the stop signal.
	Term <-chan os.Signal
}

const exitKilled = 128 + 9

// Run runs one command line, and returns its exit code. The end of ctx is SIGKILL.
func (p Process) Run(ctx context.Context, args []string) int {
	if len(args) == 0 {
		log.Fatal("usage: puppet serve|app|fresh|exec|pause")
	}
	switch args[0] {
	case "serve":
		return p.serve(ctx, args[1:])
	case "app":
		return p.app(args[1:])
	case "fresh":
		return fresh(args[1], args[2])
	case "exec":
		return p.exec(ctx, args[1:])
	case "pause":
		select {
		case <-p.Term:
			return 0
		case <-ctx.Done():
			return exitKilled
		}
	}
	log.Fatalf("unknown mode %q", args[0])
	return 1
}

// after is time.After, but makes no timer for 0. Under testing/synctest, a timer
// that is due at once can crash the race detector.
func after(d time.Duration) <-chan time.Time {
	if d > 0 {
		return time.After(d)
	}
	now := make(chan time.Time, 1)
	now <- time.Now()
	return now
}

func (p Process) exec(ctx context.Context, args []string) int {
	fs := flag.NewFlagSet("exec", flag.ExitOnError)
	code := fs.Int("code", 0, "exit code")
	sleep := fs.Duration("sleep", 0, "time to take")
	out := fs.Int("out", 0, "bytes to print")
	echo := fs.String("echo", "", "text to print")
	_ = fs.Parse(args)
	p.Log("exec", Fields{"echo": *echo})
	select {
	case <-after(*sleep):
	case <-ctx.Done():
		return exitKilled
	}
	fmt.Fprint(p.Stdout, *echo, strings.Repeat("x", *out))
	return *code
}

func (p Process) serve(ctx context.Context, args []string) int {
	fs := flag.NewFlagSet("serve", flag.ExitOnError)
	web := p.Log.server()
	servers := map[string]func(net.Listener) error{
		"http": web.Serve, "https": p.Log.serveHTTPS, "h2c": p.Log.serveH2C,
		"grpc": p.Log.serveGRPC, "grpcs": p.Log.serveGRPCTLS, "tcp": p.Log.serveTCP,
	}
	ports := map[string]*int{}
	for name := range servers {
		ports[name] = fs.Int(name, 0, name+" port")
	}
	bind := fs.String("bind", "", "address to listen on; empty means all")
	delay := fs.Duration("delay", 0, "time before listening")
	ignoreTerm := fs.Bool("ignore-term", false, "keep running after SIGTERM")
	exitAfter := fs.Duration("exit-after", 24*time.Hour, "lifetime")
	exitCode := fs.Int("exit-code", 0, "exit code at the end of the lifetime")
	warm := fs.Duration("warm", 0, "time after listening in which /job answers 503")
	linger := fs.Duration("linger", 0, "time to go on serving after SIGTERM")
	drain := fs.Bool("drain", false, "finish the HTTP requests in flight before exiting")
	_ = fs.Parse(args)
	web.Handler = coldUntil(time.Now().Add(*delay+*warm), web.Handler)

	listen, end := after(*delay), after(*exitAfter)
	p.Log("start", Fields{})
	var listeners []net.Listener
	defer func() {
		for _, l := range listeners {
			_ = l.Close()
		}
	}()
	for {
		select {
		case <-listen:
			for name, port := range ports {
				if *port != 0 {
					l := must(p.Listen("tcp", net.JoinHostPort(*bind, strconv.Itoa(*port))))
					listeners = append(listeners, l)
					go func() { _ = servers[name](l) }() // it ends when l closes
				}
			}
		case <-p.Term:
			p.Log("term", Fields{})
			if !*ignoreTerm {
				if <-after(*linger); *drain {
					_ = web.Shutdown(ctx)
				}
				return 0
			}
		case <-end:
			p.Log("exit", Fields{})
			return *exitCode
		case <-ctx.Done():
			return exitKilled
		}
	}
}
