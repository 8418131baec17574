// Package puppet is a scripted probe target for tests. It logs one JSON line for each
// thing that happens to it, so two probers can be compared from the target's side.
//
//	puppet serve [-http N] [-https N] [-h2c N] [-grpc N] [-grpcs N] [-tcp N]
//	             [-bind IP] [-delay D] [-ignore-term] [-exit-after D] [-exit-code N]
//	puppet exec  [-code N] [-sleep D] [-out BYTES] [-echo TEXT]
//	puppet pause
//
// Lines go to the file named by PUPPET_LOG, or nowhere when it is unset.
package puppet

import (
	"encoding/json"
	"flag"
	"fmt"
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
	if len(os.Args) < 2 {
		log.Fatal("usage: puppet serve|exec|pause")
	}
	switch os.Args[1] {
	case "serve":
		serve(os.Args[2:])
	case "exec":
		execProbe(os.Args[2:])
	case "pause":
		<-terminations()
	default:
		log.Fatalf("unknown mode %q", os.Args[1])
	}
}

type fields map[string]any

func note(event string, f fields) {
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

func terminations() <-chan os.Signal {
	c := make(chan os.Signal, 1)
	signal.Notify(c, syscall.SIGTERM, syscall.SIGINT)
	return c
}

func execProbe(args []string) {
	fs := flag.NewFlagSet("exec", flag.ExitOnError)
	code := fs.Int("code", 0, "exit code")
	sleep := fs.Duration("sleep", 0, "time to take")
	out := fs.Int("out", 0, "bytes to print")
	echo := fs.String("echo", "", "text to print")
	_ = fs.Parse(args)
	note("exec", fields{"echo": *echo})
	time.Sleep(*sleep)
	fmt.Print(*echo, strings.Repeat("x", *out))
	os.Exit(*code)
}

func serve(args []string) {
	fs := flag.NewFlagSet("serve", flag.ExitOnError)
	servers := map[string]func(net.Listener) error{
		"http": ServeHTTP, "https": ServeHTTPS, "h2c": ServeH2C, "grpc": ServeGRPC, "grpcs": ServeGRPCTLS,
		"tcp": ServeTCP,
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
	_ = fs.Parse(args)

	term, end := terminations(), time.After(*exitAfter)
	note("start", fields{})
	time.AfterFunc(*delay, func() {
		for name, port := range ports {
			if *port != 0 {
				l := must(net.Listen("tcp", net.JoinHostPort(*bind, strconv.Itoa(*port))))
				go func() { log.Fatal(servers[name](l)) }()
			}
		}
	})
	for {
		select {
		case <-term:
			note("term", fields{})
			if !*ignoreTerm {
				return
			}
		case <-end:
			note("exit", fields{})
			os.Exit(*exitCode)
		}
	}
}
