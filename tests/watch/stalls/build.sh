# A script that builds and prints all the time, beside an idle Python helper.
python -c "import socket; socket.create_server(('127.0.0.1', 0)).accept()" &
while ((SECONDS < JOB_SECONDS)); do gcc -O2 -c native.c -o /dev/null; echo compiled; done
kill $!
