#!/bin/sh
# An epsilon-greedy agent on a ten-armed bandit whose arms drift. It prints its mean reward every 2,000 steps.
seed=1 epsilon=0.5 step_size=0.01
for argument; do
    case $argument in
        --seed=*) seed=${argument#*=} ;;
        --epsilon=*) epsilon=${argument#*=} ;;
        --step-size=*) step_size=${argument#*=} ;;
        *) echo "unknown option $argument" >&2; exit 2 ;;
    esac
done

awk -v seed="$seed" -v epsilon="$epsilon" -v step_size="$step_size" 'BEGIN {
    srand(seed)
    for (arm = 0; arm < 10; arm++) worth[arm] = arm / 9
    for (step = 1; step <= 20000; step++) {
        if (step % 100 == 0) {
            one = int(rand() * 10); other = int(rand() * 10)
            held = worth[one]; worth[one] = worth[other]; worth[other] = held
        }
        chosen = int(rand() * 10)
        if (rand() >= epsilon) for (arm = 0; arm < 10; arm++) if (guess[arm] > guess[chosen]) chosen = arm
        reward = worth[chosen] + rand() - 0.5
        guess[chosen] += step_size * (reward - guess[chosen])
        total += reward
        if (step % 2000 == 0) { print "step=" step, "reward=" total / 2000; total = 0 }
    }
}'
