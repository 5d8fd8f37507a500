// Serves HTTP to itself while the collector runs, and recovers from faults.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func recovered(fault func()) (message any) {
	defer func() { message = recover() }()
	fault()
	return nil
}

func depth(n int) int {
	if n == 0 {
		return 0
	}
	return depth(n-1) + 1
}

func fetch(url string) [32]byte {
	response, err := http.Get(url)
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	return sha256.Sum256(body)
}

func main() {
	if len(os.Args) > 1 {
		fmt.Println("child", os.Args[1])
		return
	}
	var nowhere *int
	fmt.Println(recovered(func() { *nowhere = 1 }), depth(200000))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, strings.Repeat(r.URL.Path, 10000))
	}))
	sums := make([][32]byte, 8)
	var clients sync.WaitGroup
	for client := range sums {
		clients.Add(1)
		go func(client int) {
			defer clients.Done()
			for round := 0; round < 25; round++ {
				sums[client] = fetch(fmt.Sprintf("http://%s/%d/%d", listener.Addr(), client, round))
				runtime.GC()
			}
		}(client)
	}
	clients.Wait()
	fmt.Printf("%x\n", sums)

	output, err := exec.Command(os.Args[0], "ran").Output()
	check(err)
	fmt.Print(string(output))
}
