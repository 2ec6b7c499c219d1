// Coroutines, so that one thread can simulate thousands of clients, each written as sequential
// code.
//
//   Task Greet(TcpConnection& connection) {
//     co_await connection.Send("PING\r\n");
//     co_await connection.Expect("+PONG\r\n", "a pong");
//   }
//
// A task starts when it is called. Its caller owns it, and must keep it until it is done. A task
// has no result, because failures end the process. Tasks and events belong to the driver's one
// thread.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace muster::bench {

class [[nodiscard]] Task {
 public:
  struct promise_type {
    struct ResumeAwaiter : std::suspend_always {
      std::coroutine_handle<> next;
      std::coroutine_handle<> await_suspend(std::coroutine_handle<>) const noexcept { return next; }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() { return {}; }
    ResumeAwaiter final_suspend() noexcept { return {{}, awaiter}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }

    std::coroutine_handle<> awaiter = std::noop_coroutine();
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool done() const { return handle_.done(); }

  bool await_ready() const { return done(); }
  void await_suspend(std::coroutine_handle<> awaiter) { handle_.promise().awaiter = awaiter; }
  void await_resume() const {}

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// Wakes a waiting task. `co_await event.Next()` returns once Raise() has been called since the last
// time that it returned. Only one task may wait at a time.
class Event {
 public:
  struct Awaiter {
    Event* event;

    bool await_ready() const { return event->raised_; }
    void await_suspend(std::coroutine_handle<> waiter) const { event->waiter_ = waiter; }
    void await_resume() const { event->raised_ = false; }
  };

  Awaiter Next() { return {this}; }

  void Raise() {
    raised_ = true;
    if (waiter_) std::exchange(waiter_, nullptr).resume();
  }

 private:
  bool raised_ = false;
  std::coroutine_handle<> waiter_;
};

}  // namespace muster::bench
